"""The two steps of Kang et al. (2020): learn features from the images as they come, then mend the classifier."""

from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import SGD

from widin.core.stage import Context, Stage, Tensors
from widin.recipe.methods import DecoupledSettings
from widin.training.adapter import Adapter, Strata
from widin.training.batch import Batch
from widin.training.loop import descend, train, trainable

MOMENTUM = 0.9


def _by_sgd(
    context: Context,
    step: Callable[[Batch], Tensors],
    weights: Tensors,
    size: int,
    settings: DecoupledSettings,
    seed: int,
) -> Tensors:
    """Not AdamW: it is under SGD that a class's weights grow with its number of images."""
    sgd = SGD(list(weights.values()), settings.lr, MOMENTUM, weight_decay=settings.weight_decay)
    return train(context, step, weights=weights, optimizers=[sgd], size=size, settings=settings, seed=seed)


def _represent(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    classes: int,
    settings: DecoupledSettings,
    seed: int,
) -> Tensors:
    """Every image is equally likely."""
    x, labels = embeddings["x"].to(context.device), labels.to(context.device)
    adapter = Adapter.new(x, classes, seed)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        return descend(F.cross_entropy(adapter.logits(adapter.features(x[batch.rows])), labels[batch.rows]))

    curves = _by_sgd(context, step, adapter.trainable, len(x), settings, seed)
    return {**curves, **adapter.tensors}


def _rebalance(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    classes: int,
    trained: Tensors,
    learn: Literal["weights", "scales"],
    settings: DecoupledSettings,
    seed: int,
) -> Tensors:
    """Every class is equally likely, and the features are fixed. Gives a `classifier`: new, or the old one scaled."""
    x, by_class = embeddings["x"].to(context.device), Strata.of(labels, context.device)
    labels, adapter = labels.to(context.device), Adapter.stored(trained, context.device)
    start = torch.zeros(classes, x.shape[1]) if learn == "weights" else torch.ones(classes, 1)
    weights = trainable({learn: start}, context.device)

    def classifier() -> Tensor:
        return weights[learn] if learn == "weights" else weights[learn] * adapter.tensors["classifier"]

    def step(batch: Batch) -> Mapping[str, Tensor]:
        rows = by_class.balanced(batch)
        return descend(F.cross_entropy(adapter.logits(adapter.features(x[rows]), classifier()), labels[rows]))

    result = _by_sgd(context, step, weights, len(x), settings, seed)
    return {name: tensor for name, tensor in result.items() if name != learn} | {"classifier": classifier()}


UNBALANCED = Stage("unbalanced", 1, _represent)
REBALANCE = Stage("rebalance", 1, _rebalance)
