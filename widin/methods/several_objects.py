"""WIDIn for images with several objects (B.3): one pseudo-word for each, in "the image of a V1 and a V2"."""

from collections.abc import Mapping, Sequence
from typing import Any

import scipy
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import SGD

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.encoders import EncoderRef, load_text
from widin.fitting.lab import PROMPT_KEYS, Lab, named_classes
from widin.model.head import Head
from widin.model.layers import UNIT, Layer, mlp, new_mlp, unit
from widin.recipe.prompts import around_words, slot
from widin.recipe.training import HeadLoss, HeadSettings, ProjectorSettings, WordLoss
from widin.training import losses
from widin.training.batch import Batch
from widin.training.disentangling import (
    WidinModules,
    classifier_layer,
    disentangler_layer,
    weighted,
)
from widin.training.loop import descend, seeded, train, trainable

SAMPLE = 2048


def matched_words(costs: Tensor, present: Tensor) -> Tensor:
    """[B, words, C] and [B, C] -> [B, C]: the word of each class that is present, at the least total cost, or -1."""
    chosen = torch.full(present.shape, -1)
    for row, (cost, flags) in enumerate(zip(costs.detach().cpu().nan_to_num(), present.cpu(), strict=True)):
        classes = flags.nonzero()[:, 0]
        chosen[row, classes] = torch.from_numpy(
            scipy.optimize.linear_sum_assignment(cost[:, classes].T.numpy())[1]
        )
    return chosen.to(present.device)


def _train_words(
    context: Context,
    features: Tensors,
    present: Tensor,
    anchors: Tensor,
    text: EncoderRef,
    templates: Sequence[str],
    settings: ProjectorSettings,
    loss: WordLoss,
    seed: int,
) -> Tensors:
    """Gives `projector/*`, and as `worded` [N, D] each image's caption with its words in the classes' places."""
    x, present, anchors = (tensor.to(context.device) for tensor in (features["x"], present, anchors))
    tower, width, most = load_text(text, context.device), x.shape[1], int(present.sum(1).max())
    start = new_mlp(width, settings.hidden or width, most * tower.token_dim, seeded(seed))
    projector, alone = trainable(start, context.device), tower.wording([*map(slot, templates)])
    phrasings = {
        count: [tower.phrasing(around_words(template, count)) for template in templates]
        for count in present.sum(1).unique().tolist()
    }

    def word(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's t_x [B, D], and the mean cross-entropy of its matched words [B]."""
        words, flags = mlp(x[rows], **projector).unflatten(1, (most, -1)), present[rows]
        each = unit(unit(alone(words.flatten(0, 1))).mean(0)).unflatten(0, (-1, most))
        costs = -(each @ anchors.T / settings.class_temperature).log_softmax(2)
        chosen, counts = matched_words(costs, flags), flags.sum(1)
        worded = x.new_zeros(len(rows), anchors.shape[1])
        for count in counts.unique().tolist():
            alike = (counts == count).nonzero()[:, 0]
            in_order = words[alike[:, None], chosen[alike][flags[alike]].view(-1, count)]
            captions = torch.stack([unit(phrasing(in_order)) for phrasing in phrasings[count]])
            worded = worded.index_copy(0, alike, unit(captions.mean(0)))
        return worded, (costs.gather(1, chosen.clamp(min=0)[:, None])[:, 0] * flags).sum(1) / counts

    def step(batch: Batch) -> Mapping[str, Tensor]:
        (worded, by_class), each = word(batch.rows), torch.arange(len(batch.rows), device=context.device)
        by_image = losses.instance_alignment(worded, x[batch.rows], each, settings.instance_temperature)
        terms = {"class_alignment": by_class.mean(), "instance_alignment": by_image.mean()}
        return descend(weighted(loss, terms), **terms)

    sgd = SGD(list(projector.values()), settings.lr, settings.momentum, weight_decay=settings.weight_decay)
    weights = prefixed("projector", projector)
    trained = train(
        context, step, weights=weights, optimizers=[sgd], size=len(x), settings=settings, seed=seed
    )
    with torch.no_grad():
        everyone = torch.arange(len(x), device=context.device).split(settings.batch_size)
        return trained | {"worded": torch.cat([word(rows)[0] for rows in everyone])}


def _train_head(
    context: Context,
    features: Tensors,
    words: Tensors,
    present: Tensor,
    sets: Tensor,
    captions: Tensor,
    anchors: Tensor,
    settings: HeadSettings,
    loss: HeadLoss,
    seed: int,
) -> Tensors:
    """The caption of an image's classes takes the place of t_c, and each class has its own sigmoid and `bias`."""
    x, worded, present, sets, captions, anchors = (
        tensor.to(context.device)
        for tensor in (features["x"], words["worded"], present, sets, captions, anchors)
    )
    head = WidinModules.new(x, anchors, sets[:0], settings, loss, seed)
    classifier = classifier_layer(head.weights, settings)
    with torch.no_grad():
        # At the head's learning rate a bias hardly moves, so it starts where each class is as likely as it is common.
        usual = classifier(x[:: -(-len(x) // SAMPLE)]).mean(0)
        bias = trainable({"bias": present.float().mean(0).logit(1e-3) - usual}, context.device)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images, target = x[batch.rows], settings.scale * (captions[sets[batch.rows]] - worded[batch.rows])
        logits = classifier(images + target) + bias["bias"]
        terms = {
            "feature": head.feature_loss(head.residual(images), target).mean(),
            "classification": F.binary_cross_entropy_with_logits(logits, present[batch.rows].float()),
        }
        return descend(weighted(loss, terms), **terms)

    optimizers = [head.optimizer("disentangler", "classifier", **bias)]
    return train(
        context,
        step,
        weights={**head.weights, **bias},
        optimizers=optimizers,
        size=len(x),
        settings=settings,
        seed=seed,
    )


# Named as the single-label steps that they stand in for. Their inputs differ, and so do their ids.
WORDS = Stage("word", 1, _train_words, costly=True)
DISENTANGLE = Stage("head", 1, _train_head)


def describe(lab: Lab, _: object) -> Node[Head]:
    recipe, templates = lab.recipe, lab.recipe.prompts.templates
    shared: dict[str, Any] = {"features": lab.features, "anchors": lab.anchors(), "seed": recipe.seed}
    words = lab.step(
        WORDS,
        ["projector", "loss.instance_alignment", "loss.class_alignment"],
        **shared,
        present=later(named_classes, lab.labels),
        text=lab.text,
        templates=templates,
        settings=recipe.projector.until(recipe.projector.epochs_for(lab.rows)),
        loss=recipe.loss.part(WordLoss),
    )
    sets, captions = lab.captions(templates, PROMPT_KEYS)
    trained = lab.step(
        DISENTANGLE,
        ["head", "loss.feature_kind"],
        **shared,
        present=lab.labels,
        words=words,
        sets=sets,
        captions=captions,
        settings=recipe.head,
        loss=recipe.loss.part(HeadLoss),
    )

    def classifier(output: Tensors) -> Layer:
        weight = unit(output["classifier/weight"]) / recipe.head.temperature
        return Layer("linear", {"weight": weight, "bias": output["bias"]})

    return lab.head(later(disentangler_layer, trained), UNIT, later(classifier, trained))
