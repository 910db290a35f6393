"""VL-LTR's language-guided head (Tian et al. 2022): an image attends over each class's sentences."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors, prefixed, under
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.guided import guided_logits
from widin.model.head import Head
from widin.model.layers import Layer, new_mlp, unit
from widin.recipe.methods import VlLtrSettings
from widin.training.batch import Batch
from widin.training.loop import descend, seeded, train, trainable

SENTENCES_AT_ONCE = 2048


def anchor_sentences(
    x: Tensor, labels: Tensor, texts: Tensor, counts: Sequence[int], settings: VlLtrSettings
) -> list[Tensor]:
    """Each class's [at most `sentences`, D]: those with the least contrastive loss against the classes' mean images."""
    if max(counts) <= settings.sentences:
        return list(texts.split(list(counts)))
    means = unit(x.new_zeros(len(counts), x.shape[1]).index_add(0, labels, x))
    owners = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).to(x.device)
    losses = [
        F.cross_entropy(some @ means.T / settings.temperature, own, reduction="none")
        for some, own in zip(texts.split(SENTENCES_AT_ONCE), owners.split(SENTENCES_AT_ONCE), strict=True)
    ]
    pairs = zip(texts.split(list(counts)), torch.cat(losses).split(list(counts)), strict=True)
    return [some[loss.argsort(stable=True)[: settings.sentences]] for some, loss in pairs]


def _train(
    context: Context,
    features: Tensors,
    labels: Tensor,
    texts: Tensor,
    counts: Sequence[int],
    settings: VlLtrSettings,
    seed: int,
) -> Tensors:
    """`texts` [sum(counts), D] are the classes' sentences, class by class. Gives the layer's tensors as `head/*`."""
    x, labels, texts = (tensor.to(context.device) for tensor in (features["x"], labels, texts))
    kept, width = anchor_sentences(x, labels, texts, counts, settings), x.shape[1]
    fixed = {"sentences": pad_sequence(kept, batch_first=True)}
    start = new_mlp(width, settings.widening * width, len(counts), seeded(seed))
    start["query"] = torch.eye(width) / width**0.5
    temperature = torch.tensor(settings.temperature).log().to(context.device)
    (start if settings.train_temperature else fixed)["log_temperature"] = temperature
    weights = trainable(start, context.device)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        by_image, by_text = (
            F.cross_entropy(logits, labels[batch.rows])
            for logits in guided_logits(x[batch.rows], **weights, **fixed)
        )
        return descend(by_image + by_text, image=by_image, text=by_text)

    named = prefixed("head", weights)
    trained = train(context, step, weights=named, size=len(x), settings=settings, seed=seed)
    return trained | prefixed("head", fixed)


GUIDED = Stage("vl_ltr", 1, _train)


def _describe(lab: Lab, settings: VlLtrSettings) -> Node[Head]:
    texts, counts = lab.sentences()
    trained = lab.step(
        GUIDED,
        ["vl_ltr"],
        features=lab.features,
        labels=lab.labels,
        texts=texts,
        counts=counts,
        settings=settings.model_copy(update={"image_share": 0.5}),  # It is applied after the training.
        seed=lab.recipe.seed,
    )
    options = {"image_share": settings.image_share}
    return lab.head(later(lambda output: Layer("guided", under("head", output), options), trained))


METHOD = Method(
    "VL-LTR with frozen embeddings", _describe, {"vl_ltr.lr": (1e-3, 1e-4), "vl_ltr.image_share": (0.2, 0.7)}
)
