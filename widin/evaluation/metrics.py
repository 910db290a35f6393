"""Accuracy broken down in the ways that the papers report it. Every figure is a percentage."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor

from widin.model.scores import Scores, percent

MANY, FEW = 100, 20
OBJECT_SIZES = [step / 20 for step in range(1, 21)]


def top_k(scores: Scores, labels: Tensor) -> dict[str, float]:
    """`similarity` is the mean best logit of the right answers: 100 times the cosine, for zero-shot."""
    figures = {f"top-{k}": percent(scores.correct(labels, k)) for k in (1, 5, 10)}
    right = scores.correct(labels)
    return figures | ({"similarity": scores.logits[right, 0].double().mean().item()} if right.any() else {})


def by_class_frequency(
    correct: Tensor, labels: Tensor, train_labels: Tensor, classes: int
) -> dict[str, float]:
    """Classes with at most 20 training images, with at least 100, and between. Empty bands are left out."""
    shots = torch.bincount(train_labels, minlength=classes)[labels]
    bands = {"few": shots <= FEW, "medium": (shots > FEW) & (shots < MANY), "many": shots >= MANY}
    figures = {name: percent(correct[band]) for name, band in bands.items() if band.any()}
    return figures | ({"spread": stdev(figures.values())} if len(figures) > 1 else {})


def by_group(correct: Tensor, groups: Sequence[str], weights: Mapping[str, float]) -> dict[str, float]:
    names = np.array(groups)
    figures = {group: percent(correct[torch.from_numpy(names == group)]) for group in sorted(set(groups))}
    summary = {"worst group": min(figures.values()), "plain mean": fmean(figures.values())}
    shares = [weights.get(group, 0) for group in figures]
    return figures | summary | ({"weighted mean": fmean(figures.values(), shares)} if sum(shares) else {})


def by_object_size(correct: Tensor, sizes: Tensor) -> list[tuple[float, int, float]]:
    """(limit, images, accuracy) over the images whose object is no larger than each limit."""
    largest = sizes.nan_to_num().max()
    subsets = [(limit, sizes <= limit) for before, limit in pairwise([0, *OBJECT_SIZES]) if before < largest]
    return [(limit, int(small.sum()), percent(correct[small])) for limit, small in subsets if small.any()]
