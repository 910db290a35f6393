"""Tip-Adapter (Zhang et al. 2021): zero-shot logits plus the vote of a few training images of each class."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from widin.core.settings import Settings
from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.methods.base import ZERO_SHOT_KEYS, Method, Step
from widin.model.head import Head
from widin.model.layers import Layer
from widin.model.towers import embed
from widin.training.loop import seeded

ALPHAS, BETAS = (0.3, 1.0, 3.0, 10.0), (1.0, 3.0, 5.5, 10.0)


class TipSettings(Settings):
    shots: PositiveInt = 16
    alpha: NonNegativeFloat = 1.0
    """The vote's weight."""
    beta: NonNegativeFloat = 5.5
    """How sharply a vote falls with distance."""


def few_shots(lab: Lab, shots: int) -> tuple[Tensors, Tensor]:
    """The features and labels of a seeded draw of training images. Only those are embedded."""
    labels = torch.tensor(lab.task.train.labels)
    order = torch.randperm(len(labels), generator=seeded(lab.recipe.seed))
    chosen = torch.cat([order[labels[order] == label][:shots] for label in labels.unique()]).sort().values
    (embeddings,) = embed(lab.runner, lab.tower, [lab.task.train.take(chosen.tolist())])
    return lab.project(embeddings), labels[chosen]


def cache_layer(keys: Tensor, labels: Tensor, classes: int, beta: float) -> Layer:
    return Layer("cache", {"keys": keys, "labels": labels}, {"classes": classes, "beta": beta})


def with_cache(lab: Lab, keys: Tensor, labels: Tensor, settings: TipSettings) -> Head:
    vote = lab.head(cache_layer(keys, labels, len(lab.task.classes), settings.beta))
    return Head.sum([(1.0, lab.zero_shot()), (settings.alpha, vote)])


def _fit(lab: Lab, settings: TipSettings) -> Head:
    features, labels = few_shots(lab, settings.shots)
    return with_cache(lab, features["x"], labels, settings)


METHOD = Method(
    "Tip-Adapter",
    fit=_fit,
    steps=lambda recipe, _: [Step("cache", ("tip_adapter", *ZERO_SHOT_KEYS))],
    settings=TipSettings,
    tuning={"tip_adapter.alpha": ALPHAS, "tip_adapter.beta": BETAS},
    training_images="some",
)
