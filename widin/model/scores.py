"""A model's ranked classes for some images."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from widin.core.intervals import images_worth
from widin.cropping import CropPlan


@dataclass(frozen=True)
class Scores:
    classes: Tensor
    """[N, k] the best classes, best first."""
    logits: Tensor
    """[N, k]"""
    confidence: Tensor
    """[N] the softmax of the best class."""
    loss: Tensor | None = None
    """[N] cross-entropy, where there are labels."""
    crops: CropPlan | None = None

    @property
    def by_class(self) -> Tensor:
        """[N, C] the logits in the classes' order. Every class must have been ranked."""
        return self.logits.scatter(1, self.classes, self.logits)

    def correct(self, labels: Tensor, top: int = 1) -> Tensor:
        return (self.classes[:, :top] == labels[:, None]).any(1)


def percent(correct: Tensor) -> float:
    return 100 * correct.double().mean().item()


def mean_class_accuracy(correct: Tensor, labels: Tensor) -> float:
    """Each class that has images counts the same."""
    images = torch.bincount(labels)
    return 100 * (torch.bincount(labels, correct.double()) / images)[images > 0].mean().item()


def beats_guessing(accuracy: float, class_accuracy: float, labels: Tensor, clearly: bool = True) -> bool:
    """Whether either percentage is above that of always answering the commonest class: `clearly`, beyond luck."""
    sizes = labels.unique(return_counts=True)[1].double()
    classes, commonest = len(sizes), (sizes.max() / len(labels)).item()

    def beyond(found: float, guessed: float, images: float) -> bool:
        # A handful of images can show no gain of two standard errors, so half of what is possible is enough.
        luck = min(2 * math.sqrt(guessed * (1 - guessed) / images), (1 - guessed) / 2)
        return found / 100 > guessed + (luck if clearly else 1e-6)

    return (
        classes < 2
        or beyond(accuracy, commonest, len(labels))
        or beyond(class_accuracy, 1 / classes, images_worth(sizes.tolist()))
    )
