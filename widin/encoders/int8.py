"""A tower's linear layers as products of eight-bit integers, which x86 processors do two to nine times as fast.

Each token and each row of a weight gets its own scale. That alone ruins a transformer, in which a few channels are
far larger than the rest. So both sides are first turned by a Hadamard matrix, which spreads such a channel over
its neighbours and leaves the product as it was (as in QuaRot, Ashkboos et al. 2024). It needs no calibration.
The first block stays in floats: in SigLIP, rounding it does nearly as much harm as rounding the other eleven.
The products are oneDNN's, which comes with torch, and are exact on every processor.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

from widin.core.devices import native_bf16, native_int8
from widin.encoders.fp32 import Fp32Products, linear

CHANNELS_TURNED_TOGETHER = 64
MOST_TOKENS_SCORED_AT_ONCE = 600
ZERO = 128


class Rounded(NamedTuple):
    """A matrix [N, W], turned, is about `integers * scales`."""

    integers: Tensor
    """Those of tokens have no sign, and are `ZERO` higher. Those of a weight may be in oneDNN's layout."""
    scales: Tensor
    """[N, 1]"""


class Int8Products(Fp32Products):
    """The tower is not changed, and each weight is rounded once."""

    _weights = WeakIdKeyDictionary()

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self._first_block = set(_first_block(tower))
        self._last: tuple[Tensor, int, Rounded] | None = None

    @classmethod
    def share_of(cls, tower: nn.Module) -> float:
        """The part of its parameters that has been used in eight bits."""
        sizes = [(weight.numel(), weight in cls._weights) for weight in tower.parameters()]
        return sum(size for size, used in sizes if used) / sum(size for size, _ in sizes)

    def replacement(self, func: Callable[..., Any]) -> Callable[..., Any]:
        if func is F.linear:
            return self._linear
        if func is F.gelu:
            return _gelu
        return _attention if func is F.scaled_dot_product_attention else super().replacement(func)

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # A pooled token costs nothing, and its error would go straight into the embedding.
        if input.shape[1:-1].numel() == 1 or not isinstance(_whole(weight), nn.Parameter):
            return F.linear(input, weight, bias)
        if _whole(weight) in self._first_block:
            return linear(input, weight, bias)
        tokens = self._rounded_tokens(input)
        product = _product(tokens.integers, self._rounded_weight(weight))
        if bias is None:
            product.mul_(tokens.scales)
        else:
            torch.addcmul(bias, product, tokens.scales, out=product)
        return product.view(*input.shape[:-1], len(weight))

    def _rounded_tokens(self, tokens: Tensor) -> Rounded:
        """Queries, keys and values are made from the same ones."""
        if not (self._last and self._last[0] is tokens and self._last[1] == tokens._version):
            self._last = tokens, tokens._version, rounded_tokens(tokens.flatten(0, -2))
        return self._last[2]

    def _rounded_weight(self, weight: Tensor) -> Rounded:
        whole, part = _whole(weight), (weight.storage_offset(), weight.shape, weight.stride())
        state = whole._version, whole.device
        if whole not in self._weights or self._weights[whole][0] != state:
            self._weights[whole] = state, {}
        parts: dict[Any, Rounded] = self._weights[whole][1]
        if part not in parts:
            parts[part] = rounded_weight(weight)
        return parts[part]


def _first_block(tower: nn.Module) -> Iterable[Tensor]:
    """Its parameters. Every library keeps its blocks in a list, so their names are as `blocks.0.mlp.weight`."""
    for name, parameter in tower.named_parameters():
        if parameter.ndim == 2 and ".0." in name:
            return tower.get_submodule(name.partition(".0.")[0] + ".0").parameters()
    return []


def _whole(weight: Tensor) -> Tensor:
    """open_clip cuts the weights of queries, keys and values out of one parameter, anew at each call."""
    return weight if isinstance(weight, nn.Parameter) or weight._base is None else weight._base


def rounded_tokens(tokens: Tensor) -> Rounded:
    turned = _turned(tokens.bfloat16() if native_bf16(tokens.device) else tokens).float()
    scales = _largest(turned).div_(127)
    # A float from 2^23 up has no fraction, so the sum is rounded, and its last byte is the integer.
    torch.addcmul(turned.new_full(turned.shape[1:], 2**23 + ZERO), turned, 1 / scales, out=turned)
    return Rounded(turned.view(torch.int32).to(torch.uint8), scales)


def rounded_weight(weight: Tensor) -> Rounded:
    turned, is_native = _turned(weight), native_int8(weight.device)
    must_fit = turned
    if is_native and _pairs_overflow():  # They cannot if each pair of weights, added, fits in eight bits too.
        must_fit = torch.cat([turned, turned[:, :-1:2] + turned[:, 1::2]], 1)
    scales = _largest(must_fit).div_(127)
    integers = turned.div_(scales).round_().to(torch.int8)
    if is_native:
        integers = torch.ops.onednn.qlinear_prepack(integers, None)
    return Rounded(integers, scales / math.gcd(weight.shape[1], CHANNELS_TURNED_TOGETHER))


@cache
def _pairs_overflow() -> bool:
    """A processor without VNNI adds each two neighbouring products in 16 bits."""
    largest = torch.full((64, 64), 127, dtype=torch.int8)
    weight = Rounded(torch.ops.onednn.qlinear_prepack(largest, None), torch.ones(64, 1))
    return bool((_product(largest.to(torch.uint8) + ZERO, weight) != 64 * 127 * 127).any())


def _turned(matrix: Tensor) -> Tensor:
    turn = _hadamard(math.gcd(matrix.shape[1], CHANNELS_TURNED_TOGETHER), matrix.device, matrix.dtype)
    return linear(matrix.reshape(-1, len(turn)), turn).view(matrix.shape)


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30)


def _product(tokens: Tensor, weight: Rounded) -> Tensor:
    """In float32. A node that lacks the instructions multiplies them as floats, because torch's loop is far slower."""
    scales = weight.scales.flatten()
    if not weight.integers.is_mkldnn:
        return F.linear(tokens.float().sub_(ZERO), weight.integers.float()).mul_(scales)
    no_offset = torch.zeros(1, dtype=torch.long)
    product: Tensor = torch.ops.onednn.qlinear_pointwise(
        tokens, 1.0, ZERO, weight.integers, scales, no_offset, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return product


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Its form with tanh is five times as slow, and differs by far less than rounding."""
    return F.gelu(input)


def _attention(query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Tensor:
    """On few tokens, two products in bf16 are faster than torch's fused kernel in either precision."""
    plain = not others and not any(
        isinstance(option, Tensor) or option for name, option in options.items() if name != "scale"
    )
    if not (plain and key.shape[-2] <= MOST_TOKENS_SCORED_AT_ONCE and native_bf16(query.device)):
        return F.scaled_dot_product_attention(query, key, value, *others, **options)
    # Softmax ignores what all keys have in common, and that would use up bf16's few digits.
    centred = (key - key.mean(-2, keepdim=True)).mul_(options.get("scale") or query.shape[-1] ** -0.5)
    query, key, value = (
        part.to(torch.bfloat16, memory_format=torch.contiguous_format) for part in (query, centred, value)
    )
    return ((query @ key.mT).softmax(-1) @ value).float()


@cache
def _hadamard(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Of ones and minus ones, which bf16 holds exactly. It is symmetric, and its square is `size`."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.to(device, dtype)
