"""Fits a linear correction of a model's logits to a new domain: by its shares, its labels and its clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.adaptation.pool import NO_CLASS, Pool
from widin.adaptation.ridge import Ridge
from widin.adaptation.shares import bounds_for, offsets_for
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.model.scoring import Member, Model

SPREAD = 3.0
"""The model's logits are brought to this standard deviation, so that the rest holds for any temperature."""
ROUNDS = 8
PENALTY, PENALTY_FROM = 0.001, 100
"""Of self-training's ridge, for each image, with no fewer than PENALTY_FROM counted."""
SELF_WEIGHT, IMAGES_A_CLASS = 1.5, 8
"""Of self-training beside the model. It has half of that with so many images."""
LABEL_WEIGHT = 0.6
"""What one label a class adds to that weight. It grows as the root of their number."""
LABELS_SHARE = 2
"""The labelled images together count this many times as much as the pool."""
MEND, MEND_PENALTY = 0.5, 0.3
"""The step and the penalty of the regression on the labelled images' errors."""
COMMONNESS = 0.7
"""How much a class gains from being common in the pool."""
EVENNESS = 0.75
"""The power of a class's size by which its pull is divided. Ridge regression favours large classes."""


@dataclass(frozen=True)
class Correction:
    """The new logits are `keep` times the model's, plus a linear function of the embeddings."""

    keep: float
    weights: Sequence[Tensor]
    """[D, C] for each member."""
    bias: Tensor

    @classmethod
    def none(cls, pool: Pool) -> Self:
        weights = [torch.zeros(x.shape[1], pool.classes) for x in pool.embeddings]
        return cls(1.0, weights, torch.zeros(pool.classes))

    def times(self, factor: float) -> Self:
        return type(self)(
            factor * self.keep, [factor * weight for weight in self.weights], factor * self.bias
        )

    def logits(self, pool: Pool) -> Tensor:
        logits = self.keep * pool.logits + self.bias
        for x, weight in zip(pool.embeddings, self.weights, strict=True):
            logits.addmm_(x, weight)
        return logits

    def members(self, model: Model, temperature: float) -> list[Member]:
        """Their logits, divided by the model's `temperature`, are the corrected ones."""
        bias = self.bias / len(model.members)
        added = (
            Head.of(UNIT, Layer("linear", {"weight": weight.T, "bias": bias})) for weight in self.weights
        )
        return [
            Member(member.tower, Head.sum([(self.keep, member.head), (temperature, head)]))
            for member, head in zip(model.members, added, strict=True)
        ]


def fit_correction(pool: Pool, labels: Tensor, training: Tensor, same_shares: bool) -> Correction:
    """`labels` is [N], and `training` is [C] shares."""
    if (labels == NO_CLASS).any():
        pool, labels = pool.take(labels != NO_CLASS), labels[labels != NO_CLASS]
    if len(pool) < 2 or not (spread := pool.logits.std(1).mean().item()) > 0:
        return Correction.none(pool)
    features, labelled = pool.features(), labels >= 0
    truth = F.one_hot(labels[labelled], pool.classes).float()
    counts, unit = truth.sum(0), SPREAD * math.sqrt(pool.classes)

    # Labels show which classes are there. As they do, they take the place of what was assumed.
    seen = (counts > 0).float().mean().item()
    assumed = same_shares * (1 - seen)
    # With known shares no class can swallow another, so the model need not hold self-training back as much.
    keep = (1 - assumed / 2) * SPREAD / spread
    logits = keep * (pool.logits - pool.logits.mean(1, keepdim=True))
    bounds = bounds_for(logits, max(seen**2, same_shares), assumed)
    offsets = offsets_for(logits, training, bounds)

    # What the model gets wrong on a labelled image, it gets wrong on those like it.
    errors = truth - (logits + offsets)[labelled].softmax(1)
    mended = MEND * unit * Ridge(features[labelled], torch.full((len(truth),), MEND_PENALTY)).weights(errors)
    logits = logits + features @ mended

    # Each image is told its class by the others alone, so that no mistake can confirm itself.
    # Each tower tells it apart, since one joint fit could find every mistake in whichever tower made it.
    importance = 1 + labelled * LABELS_SHARE * len(pool) / max(1, len(truth))
    penalties = PENALTY * max(len(pool), PENALTY_FROM) / importance / len(pool.embeddings)
    ridges = [Ridge(part, penalties) for part in features.split(pool.widths, 1)]
    evidence = len(pool) / (len(pool) + IMAGES_A_CLASS * pool.classes)
    gain = unit * (SELF_WEIGHT * evidence + LABEL_WEIGHT * math.sqrt(len(truth) / pool.classes))
    by_labels = ((counts + 1) / (len(truth) * training + 1)).log()
    shares, told = training, torch.zeros_like(logits)
    for _ in range(ROUNDS):
        offsets = offsets_for(logits + told, training, bounds, offsets, steps=5)
        prior = by_labels + (1 - assumed) * COMMONNESS * gain * (shares - training)
        beliefs = (logits + told + offsets + prior).softmax(1).index_put((labelled,), truth)
        shares = beliefs.mean(0)
        sizes = (shares * len(pool) + 1) / (len(pool) / pool.classes + 1)
        targets = gain * (beliefs - shares) / sizes**EVENNESS / len(ridges)
        told = torch.stack([ridge.left_out(targets) for ridge in ridges]).sum(0)
    offsets = offsets_for(logits + told, training, bounds, offsets, steps=5) + prior

    weights, bias = pool.on_embeddings(mended + torch.cat([ridge.weights(targets) for ridge in ridges]))
    return Correction(keep, weights, bias + offsets).times(
        _as_confident(logits + told + offsets, pool.logits)
    )


def _as_confident(logits: Tensor, original: Tensor) -> float:
    """The factor that gives the original's mean score. Self-training is no reason to be surer."""
    wanted, low, high = original.softmax(1).amax(1).mean(), -8.0, 2.0
    for _ in range(14):
        middle = (low + high) / 2
        too_sure = (math.exp(middle) * logits).softmax(1).amax(1).mean() >= wanted
        low, high = (low, middle) if too_sure else (middle, high)
    return math.exp(high)
