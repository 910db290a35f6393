"""Validation curves. They are drawn while a stage trains, and never steer it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Tensors
from widin.training.loop import Validate

HeldOut = tuple[Tensors, Tensor]
"""The features of validation images, and their labels."""
MOST_IMAGES = 256


def validator(
    held_out: HeldOut | None, device: torch.device, logits_of: Callable[[Tensor], Tensor]
) -> Validate | None:
    if held_out is None:
        return None
    features, every_label = held_out
    stride = -(-len(every_label) // MOST_IMAGES)
    x, labels = features["x"][::stride].to(device), every_label[::stride].to(device)

    def validate() -> dict[str, Tensor]:
        logits = logits_of(x)
        accuracy = 100 * (logits.argmax(1) == labels).float().mean()
        return {"loss": F.cross_entropy(logits, labels), "accuracy": accuracy}

    return validate
