"""Tip-Adapter (Zhang et al. 2021): zero-shot logits plus the vote of a few training images of each class."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from widin.core.pictures import Pictures
from widin.core.settings import AddedLater, Settings
from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.methods.base import ZERO_SHOT_KEYS, Method, Step
from widin.model.head import Head
from widin.model.layers import Layer, unit
from widin.model.towers import embed
from widin.restyle.views import CROP, Restyled
from widin.training.loop import seeded

ALPHAS, BETAS = (0.3, 1.0, 3.0, 10.0), (1.0, 3.0, 5.5, 10.0)


class TipSettings(Settings):
    shots: PositiveInt = 16
    alpha: NonNegativeFloat = 1.0
    """The vote's weight."""
    beta: NonNegativeFloat = 5.5
    """How sharply a vote falls with distance."""
    views: Annotated[int, Field(ge=0, le=64), AddedLater(0)] = 10
    """A key is the mean embedding of this many random crops. With 0 it is the whole image's."""


def few_shots(lab: Lab, shots: int, crops: range) -> tuple[Tensors, Tensor]:
    """A seeded draw of N training images: the features [V N, D] of each of its numbered crops, and its labels [N].

    Only those are embedded. Without crops, the features are the whole images'.
    """
    labels = torch.tensor(lab.task.train.labels)
    order = torch.randperm(len(labels), generator=seeded(lab.recipe.seed))
    chosen = torch.cat([order[labels[order] == label][:shots] for label in labels.unique()]).sort().values
    images = lab.task.train.take(chosen.tolist())
    views: list[Pictures] = [Restyled(images, [CROP] * len(images), seed=crop) for crop in crops]
    (embeddings,) = embed(lab.runner, lab.tower, views or [images])
    return lab.project(embeddings), labels[chosen]


def cache_of(lab: Lab, settings: TipSettings) -> tuple[Tensor, Tensor]:
    """The keys [N, D] and their labels."""
    features, labels = few_shots(lab, settings.shots, range(settings.views))
    by_view = features["x"].unflatten(0, (-1, len(labels)))
    return unit(by_view.mean(0)) if settings.views else by_view[0], labels


def cache_layer(keys: Tensor, labels: Tensor, classes: int, beta: float) -> Layer:
    return Layer("cache", {"keys": keys, "labels": labels}, {"classes": classes, "beta": beta})


def with_cache(lab: Lab, keys: Tensor, labels: Tensor, settings: TipSettings) -> Head:
    vote = lab.head(cache_layer(keys, labels, len(lab.task.classes), settings.beta))
    return Head.sum([(1.0, lab.zero_shot()), (settings.alpha, vote)])


def _fit(lab: Lab, settings: TipSettings) -> Head:
    return with_cache(lab, *cache_of(lab, settings), settings)


METHOD = Method(
    "Tip-Adapter",
    fit=_fit,
    steps=lambda recipe, _: [Step("cache", ("tip_adapter", *ZERO_SHOT_KEYS))],
    settings=TipSettings,
    tuning={"tip_adapter.alpha": ALPHAS, "tip_adapter.beta": BETAS},
    training_images="some",
)
