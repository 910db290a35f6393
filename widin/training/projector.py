"""WIDIn's first step: the projector F_P learns to turn an image into a word, through the frozen text tower."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import SGD, Optimizer

from widin import plugins
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.encoders import EncoderRef, load_text
from widin.model.layers import mlp, new_mlp, unit
from widin.plugins.terms import Terms, term_losses
from widin.recipe.training import HeadLoss, HeadSettings, ProjectorSettings, WordLoss
from widin.training import losses
from widin.training.batch import Batch
from widin.training.disentangling import (
    Part,
    WidinModules,
    pick_prompts,
    weighted,
    with_own_terms,
)
from widin.training.loop import autocast, descend, optimizer_state, seeded, sum_over_workers, train, trainable
from widin.training.validation import HeldOut, validator

WORDED_AT_ONCE = 256


def _train_projector(
    context: Context,
    features: Tensors,
    labels: Tensor,
    anchors: Tensor,
    text: EncoderRef,
    slots: Sequence[tuple[str, str]],
    misaligned: bool,
    settings: ProjectorSettings,
    loss: WordLoss,
    alongside: tuple[Part, HeadSettings, HeadLoss] | None,
    start: Tensors | None,
    seed: int,
    validation: HeldOut | None = None,
    own_terms: Terms | None = None,
) -> Tensors:
    """Gives `projector/*`, and t_x as `worded` [P, N, D].

    anchors is [P, C, D]: one for each slot, or a single one where the prompts are aggregated.
    `alongside` names a part of the head that trains jointly (Table 13). `start` is a shorter run to continue.
    """
    x, labels, anchors = (tensor.to(context.device) for tensor in (features["x"], labels, anchors))
    tower, width = load_text(text, context.device), x.shape[1]
    projector = trainable(
        new_mlp(width, settings.hidden or width, tower.token_dim, seeded(seed)), context.device
    )
    wording = tower.wording(slots)
    stepping = torch.compile(wording) if settings.compile else wording
    mixed_precision = autocast(context, settings.precision)

    def word(images: Tensor, through: Callable[[Tensor], Tensor]) -> Tensor:
        words = mlp(images, **projector)
        with mixed_precision():
            worded = unit(through(words).float())
        return worded if len(anchors) == len(slots) else unit(worded.mean(0, keepdim=True))

    weights = prefixed("projector", projector)
    optimizers: list[Optimizer] = [
        SGD(list(projector.values()), settings.lr, settings.momentum, weight_decay=settings.weight_decay)
    ]
    if alongside:
        part, head_settings, head_loss = alongside
        head = WidinModules.new(x, unit(anchors.mean(0)), labels, head_settings, head_loss, seed)
        weights |= head.of(part)
        optimizers.append(head.optimizer(part))

    own_losses = term_losses(context, own_terms or {})

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images, classes = x[batch.mine], labels[batch.mine]
        each = torch.arange(len(images), device=context.device)
        own, other = pick_prompts(batch.draws[batch.share], len(anchors), misaligned)
        worded = word(images, stepping)[own, each]
        logits = (worded @ anchors.mT)[other, each] / settings.class_temperature
        terms = {"class_alignment": batch.mean(F.cross_entropy(logits, classes, reduction="none"))}
        if loss.instance_kind != "none":
            if loss.instance_kind == "contrastive":
                measure, positives = losses.instance_alignment, each + batch.share.start
            else:
                measure, positives = losses.supervised_alignment, classes[:, None] == labels[batch.rows]  # type: ignore[assignment]
            per_row = measure(worded, x[batch.rows], positives, settings.instance_temperature)
            terms["instance_alignment"] = batch.mean(per_row)
        total = weighted(loss, terms)
        if alongside:
            target = head_settings.scale * (anchors[other, classes] - worded)
            if part == "classifier":
                joint = {"classification": batch.mean(head.classification_loss(images + target, classes))}
            else:
                joint = {"feature": batch.mean(head.feature_loss(head.residual(images), target))}
            total, terms = total + weighted(head_loss, joint), terms | joint
        if own_terms:
            given = plugins.Batch(images, classes, unit(anchors.mean(0)), worded)
            total, terms = with_own_terms(batch, total, terms, own_terms, own_losses(given))
        return descend(total, **terms)

    def class_logits(images: Tensor) -> Tensor:
        return (word(images, wording) @ anchors.mT).mean(0) / settings.class_temperature

    result = train(
        context,
        step,
        weights=weights,
        optimizers=optimizers,
        size=len(x),
        settings=settings,
        seed=seed,
        start=start,
        validate=validator(validation, context.device, class_logits),
        replayable=tower.never_waits and not own_terms,
    )
    with torch.no_grad():
        worded = x.new_zeros(len(anchors), len(x), anchors.shape[-1])
        for first in range(0, len(x), WORDED_AT_ONCE)[context.rank :: context.world_size]:
            rows = slice(first, first + WORDED_AT_ONCE)
            worded[:, rows] = word(x[rows], wording)
    return result | optimizer_state(optimizers) | {"worded": sum_over_workers(context, worded)}


WORD = Stage("word", 1, _train_projector, costly=True)
