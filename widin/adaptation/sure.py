"""Finds the lowest score at which the answers are as often right as the user wants."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import binom
from torch import Tensor

from widin.model.scoring import ROWS_AT_ONCE

DOUBT = 0.15
"""A cut is taken when one that fell short of the aim would look as good less often than this."""
MOST_FORESEEN = 10_000


class Sure(BaseModel):
    wanted: float
    """A percentage, like `passing`."""
    min_score: float | None = None
    """None where the labels cannot vouch for any cut."""
    passing: float | None = None
    """Of the new images."""
    labelled: int = 0
    right: int = 0
    """The labelled images above the cut, and how many of them were right when held out."""
    more_labels: int | None = None
    """Without a cut, about how many more it would take. None if even the surest answers are too often wrong."""


def scores_of(logits: Tensor) -> Tensor:
    """[N, C] -> [N] each answer's probability."""
    return torch.cat([rows.double().softmax(1).amax(1) for rows in logits.split(ROWS_AT_ONCE)])


def find_cut(held_out: Sequence[Tensor], labels: Tensor, wanted: float) -> Sure:
    """The strictest of the cuts for several sets of logits [L, C] of the labelled images."""
    cuts = [_lowest_cut(scores_of(logits), logits.argmax(1) == labels, wanted) for logits in held_out]
    return max(cuts, key=lambda cut: cut.min_score or 1 + (cut.more_labels or math.inf))


def _lowest_cut(scores: Tensor, right: Tensor, wanted: float) -> Sure:
    allowed, (scores, order) = 1 - wanted / 100, scores.sort(descending=True)
    wrong, passed = (~right[order]).cumsum(0).numpy(), np.arange(1, len(scores) + 1)
    # No cut can part two images of the same score.
    parts = (scores > torch.cat([scores[1:], scores.new_zeros(1)])[: len(scores)]).numpy()
    vouched = (parts & (binom.cdf(wrong, passed, allowed) <= DOUBT)).nonzero()[0]
    if not len(vouched):
        return Sure(wanted=wanted, more_labels=_more_labels(wrong, passed, allowed))
    last = int(vouched[-1])
    return Sure(
        wanted=wanted, min_score=scores[last].item(), labelled=last + 1, right=last + 1 - int(wrong[last])
    )


def _more_labels(wrong: NDArray[np.int64], passed: NDArray[np.int64], allowed: float) -> int | None:
    """If further labels turn out as these did, the fewest with which one of the cuts would be vouched for."""
    faultless, have = math.ceil(math.log(DOUBT) / math.log1p(-allowed)), len(passed)
    promising = wrong < allowed * passed
    if have < faultless and not promising.any():  # Too few to say that it is hopeless: the surer half may do.
        return 2 * faultless - have
    total = max(have + 1, faultless)
    while promising.any() and total <= max(have, faultless) + MOST_FORESEEN:
        times = total / have
        if (binom.cdf(np.ceil(wrong * times), np.floor(passed * times), allowed) <= DOUBT).any():
            return total - have
        total += 1 + total // 50
    return None
