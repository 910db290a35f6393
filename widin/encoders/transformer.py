"""A frozen transformer in a form that can run on just the positions that matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from widin.encoders.attention import attend

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    """Shapes: B batch, T positions, Q queries, C kept prefix positions, W width."""

    attention_heads: int
    qkv: tuple[Tensor, Tensor]
    """Weight [3W, W] and bias [3W]."""
    out: nn.Linear
    attention_norm: Function
    up: nn.Linear
    activation: Function
    down: nn.Linear
    mlp_norm: Function
    norm_first: bool
    """CLIP normalises each branch's input; BERT normalises the sum."""

    def project(self, x: Tensor, part: str = "qkv") -> Tensor:
        """[..., W] -> [..., len(part) * W], for the `part` "qkv", "q" or "kv"."""
        weight, bias = self.qkv
        start = "qkv".index(part) * x.shape[-1]
        rows = slice(start, start + len(part) * x.shape[-1])
        return F.linear(self.attention_norm(x) if self.norm_first else x, weight[rows], bias[rows])

    def update(self, x: Tensor, q: Tensor, kv: Tensor, mask: Tensor | None, prefix: Tensor | None) -> Tensor:
        """The layer's output at the queries' positions.

        x and q [B, Q, W]; kv [B, T, 2W]; prefix [C, 2W], shared by the batch; mask [Q, C + T], additive.
        """
        x = x + self.out.forward(attend(q, kv, self.attention_heads, mask, prefix))
        if self.norm_first:
            return x + self._mlp(self.mlp_norm(x))
        x = self.attention_norm(x)
        return self.mlp_norm(x + self._mlp(x))

    def _mlp(self, x: Tensor) -> Tensor:
        if not type(self.activation).__name__.startswith("QuickGELU"):
            return self.down.forward(self.activation(self.up(x)))
        # QuickGELU(h) = SiLU(1.702 h) / 1.702. The products scale for free, leaving one kernel of three.
        up, down, scale = self.up, self.down, 1.702
        hidden = F.silu(torch.addmm(up.bias, x.flatten(0, 1), up.weight.T, beta=scale, alpha=scale))
        return torch.addmm(down.bias, hidden, down.weight.T, alpha=1 / scale).view(x.shape)


@dataclass(frozen=True)
class Stack:
    layers: Sequence[Layer]
    causal: bool
    enter: Callable[[Tensor, Tensor], Tensor]
    """Token embeddings [..., T, W] and their positions [T] -> the first layer's input."""
    pool_at: Callable[[list[int]], int] | None
    """The position that a text's ids are pooled at. None is the mean of all."""
    finish: Function
    """The pooled last layer [..., W] -> the embedding [..., D]."""

    def run(
        self,
        x: Tensor,
        mask: Tensor | None,
        pooled: Tensor | None,
        prefixes: Sequence[Tensor] | None = None,
        first_qkv: Tensor | None = None,
    ) -> Tensor:
        """x [B, T, W] -> the last layer at the positions `pooled`, or at all of them.

        `prefixes` holds each layer's kept keys and values; `first_qkv` spares the first projection.
        """
        width = x.shape[2]
        for depth, layer in enumerate(self.layers):
            if pooled is not None and depth == len(self.layers) - 1:
                kv, x = layer.project(x, "kv"), x.index_select(1, pooled)
                q, mask = layer.project(x, "q"), None if mask is None else mask[pooled]
            else:
                qkv = layer.project(x) if depth or first_qkv is None else first_qkv
                q, kv = qkv.split([width, 2 * width], 2)
            x = layer.update(x, q, kv, mask, prefixes[depth] if prefixes else None)
        return x

    def keys_and_values(self, x: Tensor, mask: Tensor | None) -> list[Tensor]:
        """Each layer's [C, 2W] for a causal prefix x [C, W]."""
        width, x, kept = x.shape[1], x[None], []
        for layer in self.layers:
            q, kv = layer.project(x).split([width, 2 * width], 2)
            kept.append(kv[0].contiguous())
            x = layer.update(x, q, kv, mask, None)
        return kept
