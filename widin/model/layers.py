"""The few kinds of layer that every head is made of. Training and prediction run the same functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Tensors
from widin.encoders import EncoderRef, load_text
from widin.model.guided import guided


def unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=-1)


def mlp(x: Tensor, hidden_weight: Tensor, hidden_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.gelu(F.linear(x, hidden_weight, hidden_bias)), weight, bias)


def _columns(x: Tensor, start: int, stop: int) -> Tensor:
    return x[:, start:stop]


def _centred(x: Tensor, centre: Tensor) -> Tensor:
    return unit(x - centre)


def _residual(x: Tensor, **tensors: Tensor) -> Tensor:
    return x + mlp(x, **tensors)


def _cosine(x: Tensor, weight: Tensor, temperature: float, adapter: Tensor | None = None) -> Tensor:
    features = x if adapter is None else F.linear(x, adapter)
    return F.linear(unit(features) / temperature, unit(weight))


def _cache(x: Tensor, keys: Tensor, labels: Tensor, classes: int, beta: float) -> Tensor:
    affinity = torch.exp(-beta * (1 - x @ keys.T))
    # Not `index_add`: in ONNX Runtime, its threads race to add to one class.
    return affinity @ (labels[:, None] == torch.arange(classes, device=labels.device)).to(affinity.dtype)


def _wording(words: Tensor, text: Mapping[str, Any], slots: Sequence[Sequence[str]]) -> Tensor:
    tower = load_text(TypeAdapter(EncoderRef).validate_python(text), words.device)
    wording = tower.wording([(before, after) for before, after in slots])
    return torch.cat([unit(wording(chunk)).mean(0) for chunk in words.split(64)])


KINDS: dict[str, Callable[..., Tensor]] = {
    "unit": unit,
    "linear": F.linear,
    "centred": _centred,
    "relu": F.relu,
    "gelu": F.gelu,
    "mlp": mlp,
    "residual": _residual,
    "cosine": _cosine,
    "cache": _cache,
    "guided": guided,
    "columns": _columns,
    "wording": _wording,
}


@dataclass(frozen=True, eq=False)
class Layer:
    """Maps [B, in] to [B, out]."""

    kind: str
    tensors: Tensors = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, x: Tensor) -> Tensor:
        return KINDS[self.kind](x, **self.tensors, **self.options)

    def to(self, device: torch.device) -> "Layer":
        return replace(self, tensors={name: tensor.to(device) for name, tensor in self.tensors.items()})


UNIT = Layer("unit")


def new_linear(inputs: int, outputs: int, generator: torch.Generator) -> dict[str, Tensor]:
    """PyTorch's usual initialisation, from a generator so that every worker starts alike."""
    bound = 1 / math.sqrt(inputs)
    return {
        "weight": torch.empty(outputs, inputs).uniform_(-bound, bound, generator=generator),
        "bias": torch.empty(outputs).uniform_(-bound, bound, generator=generator),
    }


def new_mlp(inputs: int, hidden: int, outputs: int, generator: torch.Generator) -> dict[str, Tensor]:
    first = {f"hidden_{name}": tensor for name, tensor in new_linear(inputs, hidden, generator).items()}
    return first | new_linear(hidden, outputs, generator)
