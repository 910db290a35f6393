"""What can be said of a new domain without labels. None of it is an estimate of accuracy."""

import torch
from pydantic import BaseModel
from torch import Tensor

from widin.adaptation.pool import Pool
from widin.adaptation.shares import offsets_for
from widin.model.calibration import Calibration

SWALLOWS_FROM = 1.5
"""A class is named when it is predicted this many times as often as it was trained on, beyond chance."""
MOST_NAMED, MOST_BALANCED = 5, 20_000


class Shares(BaseModel):
    """A class's percentage of the training images, and of the new ones by each model's answers."""

    training: float
    original: float
    adapted: float


class Swallower(BaseModel):
    name: str
    takes_from: list[str]
    """Where its images would go if the classes had their training shares."""


class Distance(BaseModel):
    """From the source's classes, in standard deviations of the source's own images."""

    median: float
    unfamiliar: float
    """The percentage of images that are past the original model's cut."""


class Drift(BaseModel):
    shares: dict[str, Shares]
    swallowers: list[Swallower]
    changed: float
    """The percentage of images on which the two models disagree."""
    distance: Distance | None
    """None for a model without calibration."""


def drift_of(
    pool: Pool, adapted: Tensor, classes: list[str], training: Tensor, calibration: Calibration | None
) -> Drift:
    """`adapted` is [N] predicted classes, and `training` is [C] shares."""
    original = pool.logits.argmax(1)
    before, after = (answers.bincount(minlength=len(classes)) / len(pool) for answers in (original, adapted))
    distance = None
    if calibration:
        distances = calibration.distances_of_many(pool.embeddings)
        unfamiliar = (distances > calibration.fitted.max_distance).double().mean()
        distance = Distance(median=distances.median().item(), unfamiliar=100 * unfamiliar.item())
    percentages = (100 * torch.stack([training, before, after], 1).double()).tolist()
    return Drift(
        shares={
            name: Shares(**dict(zip(Shares.model_fields, row, strict=True)))
            for name, row in zip(classes, percentages, strict=True)
        },
        swallowers=_swallowers(pool, classes, training, before),
        changed=100 * (original != adapted).double().mean().item(),
        distance=distance,
    )


def _swallowers(pool: Pool, classes: list[str], training: Tensor, predicted: Tensor) -> list[Swallower]:
    excess, by_chance = predicted - training, 3 * (training * (1 - training) / len(pool)).sqrt()
    swallows = (predicted >= SWALLOWS_FROM * training) & (excess > by_chance)
    logits = pool.logits[:MOST_BALANCED]
    original, balanced = (
        logits.argmax(1),
        (logits + offsets_for(logits, training, start=-logits.mean(0))).argmax(1),
    )
    found = []
    for label in (excess * swallows).topk(min(MOST_NAMED, int(swallows.sum()))).indices.tolist():
        taken = balanced[original == label].bincount(minlength=len(classes)) * (excess < 0)
        losers = taken.topk(min(MOST_NAMED, int(taken.count_nonzero()))).indices.tolist()
        found.append(Swallower(name=classes[label], takes_from=[classes[loser] for loser in losers]))
    return found


def typical_and_strangest(pool: Pool, count: int) -> tuple[list[int], list[int]]:
    """The images that are most, and least, like the pool as a whole. The typical ones take the classes in turn."""
    likeness = torch.stack([x @ x.mean(0) for x in pool.embeddings])
    order = (
        (likeness / likeness.std(1, correction=0, keepdim=True).clamp(min=1e-9))
        .sum(0)
        .argsort(descending=True)
    )
    count, answers = min(count, len(pool) // 2), pool.logits.argmax(1)
    usual = order[: len(pool) - count]
    turns = torch.zeros_like(usual)
    for label in answers.unique():
        turns[answers[usual] == label] = torch.arange(int((answers[usual] == label).sum()))
    return usual[turns.argsort(stable=True)[: max(count, 1)]].tolist(), order.flip(0)[:count].tolist()
