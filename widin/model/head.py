"""What every method produces: a function from an image tower's output to logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from widin.core.hashing import digest_of
from widin.core.stage import Tensors, prefixed, under
from widin.core.stage_ids import describe
from widin.model.layers import Layer

ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Head:
    """A weighted sum of branches, each a chain of layers. Sums give interpolation and averaging."""

    branches: tuple[tuple[float, tuple[Layer, ...]], ...]

    @classmethod
    def of(cls, *layers: Layer) -> "Head":
        return cls(((1.0, layers),))

    @classmethod
    def sum(cls, terms: Sequence[tuple[float, "Head"]]) -> "Head":
        return cls(
            tuple((share * weight, layers) for share, head in terms for weight, layers in head.branches)
        )

    def then(self, *layers: Layer) -> "Head":
        return Head(tuple((weight, (*first, *layers)) for weight, first in self.branches))

    def __call__(self, embeddings: Tensor) -> Tensor:
        """[B, D] -> [B, classes]."""
        terms = [weight * through(layers, embeddings) for weight, layers in self.branches]
        return sum(terms[1:], terms[0])

    @torch.no_grad()
    def on_stored(self, embeddings: Tensors, device: torch.device, rows: slice = slice(None)) -> Tensor:
        """Its outputs for some rows of what EMBED gave. They are computed on the device, and lie on the CPU."""
        head, raw = self.to(device), embeddings["x"][rows] * embeddings["length"][rows]
        return torch.cat([head(some.to(device)).cpu() for some in raw.split(ROWS_AT_ONCE)])

    @property
    def width(self) -> int:
        """How many logits it gives."""
        last = self.branches[0][1][-1]
        return int(last.options.get("classes") or len(last.tensors["weight"]))

    @property
    def text_towers(self) -> list[dict[str, Any]]:
        """Those that it runs for each image. Most heads have none."""
        return [
            layer.options["text"]
            for _, layers in self.branches
            for layer in layers
            if layer.kind == "wording"
        ]

    def to(self, device: torch.device) -> "Head":
        return Head(
            tuple((weight, tuple(layer.to(device) for layer in layers)) for weight, layers in self.branches)
        )

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(self.structure(), describe(self.tensors()))

    def structure(self) -> list[dict[str, Any]]:
        return [
            {
                "weight": weight,
                "layers": [{"kind": layer.kind, "options": dict(layer.options)} for layer in layers],
            }
            for weight, layers in self.branches
        ]

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for branch, (_, layers) in enumerate(self.branches)
            for depth, layer in enumerate(layers)
            for name, tensor in prefixed(f"{branch}/{depth}", layer.tensors).items()
        }

    @classmethod
    def restore(cls, structure: Sequence[dict[str, Any]], tensors: Tensors) -> "Head":
        def layers(branch: int) -> tuple[Layer, ...]:
            return tuple(
                Layer(layer["kind"], under(f"{branch}/{depth}", tensors), layer["options"])
                for depth, layer in enumerate(structure[branch]["layers"])
            )

        return cls(tuple((branch["weight"], layers(number)) for number, branch in enumerate(structure)))


def through(layers: Sequence[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x
