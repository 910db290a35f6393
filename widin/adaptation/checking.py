"""How good the adapted model is, by labels that it was not fitted to."""

from collections.abc import Callable

import torch
from pydantic import BaseModel
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from widin.adaptation.correction import Correction
from widin.adaptation.pool import UNLABELLED, Pool
from widin.evaluation.scorecard import Accuracy, accuracy_of

FOLDS, FOLDS_OF_MANY, MANY = 10, 4, 3000
BY_CHANCE = 0.15
"""The original is kept when an equally good model would lose by as much less often than this."""


class Check(BaseModel):
    gained: int
    lost: int
    """Of all the labelled images, those that only the adapted model got right, and only the original."""
    adapted: Accuracy | None
    original: Accuracy | None
    """On the labelled images that were not chosen for being hard. None where there is no such image."""

    @property
    def worse(self) -> bool:
        return bool(binom.cdf(self.gained, self.gained + self.lost, 0.5) < BY_CHANCE)


def held_out_logits(
    pool: Pool, labels: Tensor, fit: Callable[[Pool, Tensor], Correction], in_pool: bool = False
) -> Tensor:
    """[L, C] for each labelled image, from a model that has not seen its label, nor the image unless `in_pool`."""
    rows = (labels != UNLABELLED).nonzero()[:, 0]
    logits, folds = pool.logits[rows], FOLDS if len(pool) < MANY else FOLDS_OF_MANY
    for fold in range(min(folds, len(rows))):
        hidden = rows[fold::folds]
        kept = torch.ones(len(pool), dtype=torch.bool).index_fill(0, hidden, in_pool)
        correction = fit(pool.take(kept), labels.index_fill(0, hidden, UNLABELLED)[kept])
        logits[fold::folds] = correction.logits(pool.take(hidden))
    return logits


def check(held_out: Tensor, original: Tensor, labels: Tensor, fair: Tensor) -> Check:
    """Each has a row for each labelled image. Those of no class are left out, as `evaluate` leaves them."""
    now, before = (logits.argmax(1) == labels for logits in (held_out, original))
    counted = fair & (labels >= 0)
    return Check(
        gained=int((now & ~before).sum()),
        lost=int((before & ~now).sum()),
        adapted=accuracy_of(now[counted]) if counted.any() else None,
        original=accuracy_of(before[counted]) if counted.any() else None,
    )


def temperature_for(held_out: Tensor, labels: Tensor) -> float:
    """By cross-entropy, and held near 1 while the labels are few."""
    known, steps = labels >= 0, torch.linspace(-3, 3, 121)
    logits, truth = held_out[known], labels[known]
    losses = torch.stack([F.cross_entropy(logits / step.exp(), truth, reduction="sum") for step in steps])
    return steps[(losses + steps.square()).argmin()].exp().item()
