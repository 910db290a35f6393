"""Tip-Adapter (Zhang et al. 2021): zero-shot logits plus the vote of a few training images of each class."""

import torch
from torch import Tensor

from widin.core.graph import Node, later
from widin.core.pictures import Chained, Pictures
from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import Layer, unit
from widin.recipe.methods import TipSettings
from widin.restyle.views import CROP, Restyled
from widin.training.loop import seeded

ALPHAS, BETAS = (0.3, 1.0, 3.0, 10.0), (1.0, 3.0, 5.5, 10.0)


def few_shots(lab: Lab, shots: int, crops: range) -> tuple[Node[Tensors], Node[Tensor]]:
    """A seeded draw of N training images: the features [V N, D] of each of its numbered crops, and its labels [N].

    Only those are embedded. Without crops, the features are the whole images'.
    """

    def drawn() -> ImageSet:
        labels = torch.tensor(lab.task.train.labels)
        order = torch.randperm(len(labels), generator=seeded(lab.recipe.seed))
        chosen = torch.cat([order[labels[order] == label][:shots] for label in labels.unique()])
        return lab.task.train.take(chosen.sort().values.tolist())

    def views(images: ImageSet) -> Pictures:
        return (
            Chained([Restyled(images, [CROP] * len(images), seed=crop) for crop in crops])
            if crops
            else images
        )

    images = later(drawn, reads=["method", *(f"{lab.recipe.method}.{name}" for name in ("shots", "views"))])
    return lab.project(lab.embedded(later(views, images))), later(lab.task.kind.truth, images)


def cache_of(lab: Lab, settings: TipSettings) -> tuple[Node[Tensor], Node[Tensor]]:
    """The keys [N, D] and their labels."""

    def keys(features: Tensors) -> Tensor:
        return (
            unit(features["x"].unflatten(0, (settings.views, -1)).mean(0))
            if settings.views
            else features["x"]
        )

    features, labels = few_shots(lab, settings.shots, range(settings.views))
    return later(keys, features), labels


def cache_layer(keys: Tensor, labels: Tensor, classes: int, beta: float) -> Layer:
    return Layer("cache", {"keys": keys, "labels": labels}, {"classes": classes, "beta": beta})


def with_cache(lab: Lab, keys: Node[Tensor], labels: Node[Tensor], settings: TipSettings) -> Node[Head]:
    vote = later(cache_layer, keys, labels, len(lab.task.classes), settings.beta, reads=[lab.recipe.method])
    return later(
        lambda *heads: Head.sum([*zip((1.0, settings.alpha), heads, strict=True)]),
        lab.zero_shot(),
        lab.head(vote),
    )


def _describe(lab: Lab, settings: TipSettings) -> Node[Head]:
    return with_cache(lab, *cache_of(lab, settings), settings)


METHOD = Method(
    "Tip-Adapter", _describe, {"tip_adapter.alpha": ALPHAS, "tip_adapter.beta": BETAS}, training_images="some"
)
