"""Quicker ways to a frozen tower's results in fp32 on a processor. They differ from torch's only in the last bits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from widin.core.devices import default_fp32_is_slow


def quick_fp32(device: torch.device, enabled: bool = True) -> AbstractContextManager[object]:
    """For work that needs no gradient."""
    return Fp32Products() if enabled and default_fp32_is_slow(device) else nullcontext()


class Fp32Products(TorchFunctionMode):
    """Inside it, this thread computes so."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self.replacement(func)(*args, **(kwargs or {}))

    def replacement(self, func: Callable[..., Any]) -> Callable[..., Any]:
        if func is F.linear:
            return linear
        return _multi_head_attention if func is F.multi_head_attention_forward else func


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.dtype == torch.float32 and input.ndim > 1 and default_fp32_is_slow(input.device):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
        return product
    return F.linear(input, weight, bias)


def _multi_head_attention(*given: Any, **options: Any) -> Any:
    """With one query, as SigLIP pools, the tokens need no projecting: the query and their weighted mean do."""
    query, key, value, width, heads, weight, bias, key_bias, _, zero_added, _, out, out_bias = given
    is_plain = not (zero_added or options["training"] or options["use_separate_proj_weight"]) and all(
        extra is None for extra in (key_bias, options["key_padding_mask"], options["attn_mask"])
    )
    if not (is_plain and query.ndim == 3 and len(query) == 1 and bias is not None):
        return F.multi_head_attention_forward(*given, **options)
    to_queries, to_keys, to_values = weight.view(3, heads, -1, width)
    query_bias, _, value_bias = bias.view(3, heads, -1)  # Softmax ignores what all keys have in common.
    queries = torch.einsum("bw,hdw->bhd", query[0], to_queries).add_(query_bias)
    sought = torch.einsum("bhd,hdw->bhw", queries * (width // heads) ** -0.5, to_keys)
    shares = (sought @ key.permute(1, 2, 0)).softmax(-1)
    pooled = torch.einsum("bhw,hdw->bhd", shares @ value.transpose(0, 1), to_values) + value_bias
    return F.linear(pooled.flatten(1), out, out_bias)[None], shares.mean(1, keepdim=True)
