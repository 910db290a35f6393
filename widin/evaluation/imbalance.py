"""When some classes are so rare that plain accuracy hides them."""

import numpy as np

from widin.data import ImageSet

RATIO = 4
"""Data are imbalanced when the largest class has this many times the training images of the smallest."""


def class_extremes(train: ImageSet) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """(label, images) of the largest and of the smallest class, or None where the classes are about even."""
    labels, counts = np.unique(train.labels, return_counts=True)
    if not len(counts) or train.present is not None or counts.max() < RATIO * counts.min():
        return None
    largest, smallest = ((int(labels[at]), int(counts[at])) for at in (counts.argmax(), counts.argmin()))
    return largest, smallest
