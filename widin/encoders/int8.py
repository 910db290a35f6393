"""A tower's linear layers as products of eight-bit integers, which some processors do five times as fast.

Each token and each row of a weight gets its own scale. That alone ruins a transformer, in which a few channels are
far larger than the rest. So both sides are first turned by a Hadamard matrix, which spreads such a channel over
its neighbours and leaves the product as it was (as in QuaRot, Ashkboos et al. 2024). It needs no calibration.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from widin.core.devices import native_bf16, native_int8

CHANNELS_TURNED_TOGETHER = 64
MOST_TOKENS_SCORED_AT_ONCE = 600


class Rounded(NamedTuple):
    """A matrix [N, W], turned, is about `integers * scales`."""

    integers: Tensor
    scales: Tensor
    """[N, 1]"""


class Int8Products(TorchFunctionMode):
    """Inside it, this thread computes so. The tower is not changed, and each weight is rounded once."""

    _weights = WeakIdKeyDictionary()

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Tensor, int, Rounded] | None = None

    @classmethod
    def share_of(cls, tower: nn.Module) -> float:
        """The part of its parameters that has been used in eight bits."""
        sizes = [(weight.numel(), weight in cls._weights) for weight in tower.parameters()]
        return sum(size for size, used in sizes if used) / sum(size for size, _ in sizes)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.linear:
            func = self._linear
        elif func is F.scaled_dot_product_attention:
            func = _attention
        return func(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # A pooled token costs nothing, and its error would go straight into the embedding.
        if input.shape[1:-1].numel() == 1 or not isinstance(weight, nn.Parameter):
            return F.linear(input, weight, bias)
        tokens, rows = self._rounded_tokens(input), self._rounded_weight(weight)
        product = _product(tokens.integers, rows.integers.T).mul_(tokens.scales)
        if bias is None:
            product.mul_(rows.scales.T)
        else:
            torch.addcmul(bias, product, rows.scales.T, out=product)
        return product.view(*input.shape[:-1], len(weight))

    def _rounded_tokens(self, tokens: Tensor) -> Rounded:
        """Queries, keys and values are made from the same ones."""
        if not (self._last and self._last[0] is tokens and self._last[1] == tokens._version):
            self._last = tokens, tokens._version, rounded(tokens.flatten(0, -2), native_bf16(tokens.device))
        return self._last[2]

    def _rounded_weight(self, weight: Tensor) -> Rounded:
        state = weight._version, weight.device
        if weight not in self._weights or self._weights[weight][0] != state:
            self._weights[weight] = state, rounded(weight)
        found: Rounded = self._weights[weight][1]
        return found


def rounded(matrix: Tensor, roughly: bool = False) -> Rounded:
    turn = _hadamard(math.gcd(matrix.shape[1], CHANNELS_TURNED_TOGETHER), matrix.device)
    blocks = matrix.reshape(-1, len(turn))
    if roughly:
        turned = (blocks.bfloat16() @ turn.bfloat16()).float()
    elif native_int8(matrix.device):  # On AMD's processors, oneDNN is much faster than torch's default.
        turned = torch.ops.mkldnn._linear_pointwise(blocks, turn, None, "none", [], "")
    else:
        turned = blocks @ turn
    turned = turned.view(matrix.shape)
    largest = torch.maximum(turned.amax(1, keepdim=True), -turned.amin(1, keepdim=True))
    scales = largest.clamp_(min=1e-30).div_(127)
    return Rounded(turned.mul_(1 / scales).round_().to(torch.int8), scales / len(turn) ** 0.5)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """In float32. A node that lacks the instructions multiplies them as floats, because torch's loop is far slower."""
    if not native_int8(left.device):
        return left.float() @ right.float()
    sums = torch._int_mm(left, right)
    return sums.view(torch.float32).copy_(sums)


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
def _hadamard(size: int, device: torch.device) -> Tensor:
    """Of ones and minus ones, which bf16 holds exactly. It is symmetric, and its square is `size`."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.to(device)
