"""The new domain's images, as the model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from widin.core.stage import Tensors
from widin.model.scoring import ROWS_AT_ONCE, Model

UNLABELLED, NO_CLASS = -1, -2
"""Labels that are no position among the classes: nobody has looked, or the image shows none of them."""


@dataclass(frozen=True)
class Pool:
    """Its rows are in an order that is as good as random, so the first ones are a fair sample."""

    embeddings: Sequence[Tensor]
    """[N, D] of unit length, for each member."""
    logits: Tensor
    """[N, C] the unadapted model's, after its temperature."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, temperature: float, embedded: Sequence[Tensors]) -> Self:
        logits = torch.zeros(len(embedded[0]["x"]), len(model.names))
        for member, output in zip(model.members, embedded, strict=True):
            for start in range(0, len(logits), ROWS_AT_ONCE):
                rows = slice(start, start + ROWS_AT_ONCE)
                logits[rows] += member.head(output["x"][rows] * output["length"][rows]) / temperature
        return cls([output["x"] for output in embedded], logits)

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @property
    def widths(self) -> list[int]:
        return [x.shape[1] for x in self.embeddings]

    def take(self, rows: Tensor | slice) -> Self:
        return type(self)([x[rows] for x in self.embeddings], self.logits[rows])

    def features(self) -> Tensor:
        """[N, D] the members' embeddings side by side, centred and equally spread. A row is about 1 long."""
        return torch.cat(
            [
                (x - centre) / scale
                for x, (centre, scale) in zip(self.embeddings, self._standards, strict=True)
            ],
            1,
        )

    def on_embeddings(self, weights: Tensor) -> tuple[list[Tensor], Tensor]:
        """A linear function of `features`, as each member's weights and a bias."""
        parts = weights.split(self.widths)
        scaled = [part / scale for part, (_, scale) in zip(parts, self._standards, strict=True)]
        biases = [-centre @ part for part, (centre, _) in zip(scaled, self._standards, strict=True)]
        return scaled, torch.stack(biases).sum(0)

    @cached_property
    def _standards(self) -> list[tuple[Tensor, Tensor]]:
        variances = (x.var(0, correction=0).sum() * len(self.embeddings) for x in self.embeddings)
        return [
            (x.mean(0), variance.sqrt().clamp(min=1e-3))
            for x, variance in zip(self.embeddings, variances, strict=True)
        ]
