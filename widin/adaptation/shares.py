"""Offsets to a model's logits that move its answers towards given class shares."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

LIFT = 0.7
"""How much of the way up to the median class's mean logit a class may be lifted, when nothing is assumed."""
SLACK, ASSUMED_SLACK = 0.15, 0.6
"""How much further any class may move, in standard deviations of the logits."""
IMAGES_A_CLASS = 3
"""With so many, the pool's own shares count half."""


class Bounds(NamedTuple):
    lowest: Tensor
    highest: Tensor


UNBOUNDED = Bounds(torch.tensor(-math.inf), torch.tensor(math.inf))


def bounds_for(logits: Tensor, present: float, assumed: float) -> Bounds:
    """How far the evidence lets each class's offset go. The other arguments are from 0 to 1.

    A high mean logit may be a bias, or may be a common class, so it is lowered only as far as all the classes
    are known to be `present`. A mean below the median class's is lifted. That is safe when most classes are
    absent, because the median one is then absent too. `assumed` is the faith in the training shares.
    """
    (images, classes), means = logits.shape, logits.mean(0)
    excess, evidence = means - means.median(), images / (images + IMAGES_A_CLASS * classes)
    slack = (SLACK + assumed * (ASSUMED_SLACK - SLACK)) * evidence * (logits - means).std()
    lift = LIFT + present * (1 - LIFT)
    return Bounds(-present * excess.clamp(min=0) - slack, lift * (-excess).clamp(min=0) + slack)


def offsets_for(
    logits: Tensor, shares: Tensor, bounds: Bounds = UNBOUNDED, start: Tensor | None = None, steps: int = 30
) -> Tensor:
    """[N, C] -> [C]. These are Sinkhorn's steps, so a class that has its share already is not moved."""
    offsets = torch.zeros_like(shares) if start is None else start
    for _ in range(steps):
        predicted = (logits + offsets).softmax(1).mean(0).clamp(min=1e-12)
        offsets = (offsets + (shares / predicted).log()).clamp(*bounds)
    return offsets
