"""A small network on frozen embeddings. It stands in for the image tower in methods whose papers train that."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Tensors, prefixed, under
from widin.model.head import Head, through
from widin.model.layers import UNIT, Layer, new_mlp
from widin.training.batch import Batch
from widin.training.loop import seeded, trainable

SCALE = 10.0
"""Of the logits. Features have unit length, where a trained tower's are about this long."""


@dataclass(frozen=True)
class Adapter:
    """It centres an embedding, adds a two-layer residual, and classifies that linearly."""

    tensors: Tensors

    @classmethod
    def new(cls, x: Tensor, classes: int, seed: int) -> "Adapter":
        """x [N, D] are the training embeddings. The residual starts near zero."""
        width = x.shape[1]
        residual = new_mlp(width, width, width, seeded(seed))
        residual |= {name: residual[name] * 1e-2 for name in ("weight", "bias")}
        start = prefixed("residual", residual) | {"classifier": torch.zeros(classes, width)}
        return cls(trainable(start, x.device) | {"centre": x.mean(0)})

    @classmethod
    def stored(cls, trained: Tensors, device: torch.device) -> "Adapter":
        return cls({name: tensor.to(device) for name, tensor in trained.items()})

    @property
    def trainable(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if tensor.requires_grad}

    def features(self, x: Tensor) -> Tensor:
        return through(self.layers(), x)

    def logits(self, features: Tensor, classifier: Tensor | None = None) -> Tensor:
        return F.linear(SCALE * features, self.tensors["classifier"] if classifier is None else classifier)

    def layers(self) -> tuple[Layer, ...]:
        centred = Layer("centred", {"centre": self.tensors["centre"]})
        return centred, Layer("residual", under("residual", self.tensors)), UNIT


def adapter_head(trained: Tensors, last: Tensors | None = None) -> Head:
    """`last` holds a `classifier` that replaces the trained one."""
    return Head.of(
        UNIT, *Adapter(trained).layers(), Layer("linear", {"weight": SCALE * (last or trained)["classifier"]})
    )


@dataclass(frozen=True)
class Strata:
    """The training rows by class, or by domain, for drawing from each."""

    rows: Tensor
    starts: Tensor
    sizes: Tensor
    occupied: Tensor
    """The strata that have rows."""

    @classmethod
    def of(cls, strata: Tensor, device: torch.device) -> "Strata":
        sizes = torch.bincount(strata)
        parts = strata.argsort(stable=True), sizes.cumsum(0) - sizes, sizes, sizes.nonzero()[:, 0]
        return cls(*(part.to(device) for part in parts))

    def draw(self, strata: Tensor, numbers: Tensor) -> Tensor:
        """A row of each given stratum, picked by a whole number of any size. The two broadcast."""
        return self.rows[self.starts[strata] + numbers % self.sizes[strata]]

    def balanced(self, batch: Batch) -> Tensor:
        """[B] rows, with every stratum equally likely."""
        return self.draw(self.occupied[batch.draws[:, 0] % len(self.occupied)], batch.draws[:, 1])

    def from_each(self, batch: Batch) -> Tensor:
        """[strata, B] rows, for a loop whose size is that of the largest stratum."""
        return self.draw(self.occupied[:, None], batch.rows)
