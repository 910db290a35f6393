"""The images that a model was trained or chosen on. A score on those says nothing about new ones."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

KEPT_DIGITS = 15
"""Of a SHA-256. With a million images on each side, one chance in a million of one false match."""


def marks_of(digests: Iterable[str]) -> Tensor:
    """[N] int64, from the pictures' digests."""
    return torch.from_numpy(np.fromiter((int(digest[:KEPT_DIGITS], 16) for digest in digests), np.int64))


def among(seen: Tensor | None, digests: Sequence[str]) -> NDArray[np.bool_]:
    """[N] which of the pictures have one of the marks."""
    return np.zeros(len(digests), bool) if seen is None else np.isin(marks_of(digests).numpy(), seen.numpy())


def notes_on(seen: Tensor | None, count: int, images: int) -> list[str]:
    """For a score on `images`, of which the model has seen `count`."""
    if seen is None:
        return ["This model does not record which images it was trained on. Run its sweep again to add that."]
    if count == images:
        return ["The model was trained or chosen on all of these images, so they say nothing about new ones."]
    return [f"The model was trained or chosen on {count:,} of these images, which are scored apart."] * bool(
        count
    )
