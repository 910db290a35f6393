"""How far to trust an answer: a temperature for the logits, and a distance from the known classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import BaseModel, PositiveFloat
from torch import Tensor

from widin.core.stage import Tensors

ROWS_AT_ONCE = 4096


class Cuts(BaseModel):
    """An answer is sure when it passes both."""

    min_score: float
    max_distance: float

    def passed(self, scores: Tensor, distances: Tensor) -> Tensor:
        return (scores >= self.min_score) & (distances <= self.max_distance)


class Presence(BaseModel):
    """Turns a multi-label model's logits into the probability that each class is present."""

    slope: float
    offsets: list[float]

    def probabilities(self, logits: Tensor) -> Tensor:
        return (self.slope * logits + torch.tensor(self.offsets, dtype=logits.dtype)).sigmoid()


class Fitted(Cuts):
    temperature: PositiveFloat


@dataclass(frozen=True)
class Calibration:
    fitted: Fitted
    tensors: Tensors
    """For member i, its unit class means `i/means` [C, D], and `i/usual`: the mean and the deviation of the
    source images' similarity to the nearest of them."""

    def distances(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Each member's unit embeddings [N, D] -> [N] how many deviations less like a class than source images."""
        each = []
        for at, x in enumerate(embeddings):
            usual = self.tensors[f"{at}/usual"]
            each.append((usual[0] - (x @ self.tensors[f"{at}/means"].T).amax(1)) / usual[1])
        return torch.stack(each).mean(0)

    def distances_of_many(self, embeddings: Sequence[Tensor]) -> Tensor:
        """As `distances`, with no [N, C] matrix."""
        chunks = zip(*(x.split(ROWS_AT_ONCE) for x in embeddings), strict=True)
        return torch.cat([*map(self.distances, chunks)])
