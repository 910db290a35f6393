"""The images that a model was trained or chosen on. A score on those says nothing about new ones."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

KEPT_DIGITS = 15
"""Of a SHA-256. With a million images on each side, one chance in a million of one false match."""


def marks_of(digests: Iterable[str]) -> Tensor:
    """[N] int64, from the pictures' digests."""
    return torch.from_numpy(np.fromiter((int(digest[:KEPT_DIGITS], 16) for digest in digests), np.int64))
