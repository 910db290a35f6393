"""A model's ranked classes for some images."""

from dataclasses import dataclass

import torch
from torch import Tensor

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
