"""Attention over very short sequences, where the processor's fused kernel is mostly overhead."""

import torch
import torch.nn.functional as F
from torch import Tensor


def attend(q: Tensor, kv: Tensor, attention_heads: int, mask: Tensor | None, prefix: Tensor | None) -> Tensor:
    """q [B, Q, W], kv [B, T, 2W], prefix [C, 2W] shared by the batch, mask [Q, C + T] -> [B, Q, W]."""
    on_cpu = q.device.type == "cpu"
    if on_cpu and prefix is not None and kv.shape[1] <= 3:
        return _attend_elementwise(q, kv, attention_heads, mask, prefix)
    if prefix is not None:
        kv = torch.cat([prefix.expand(len(kv), -1, -1), kv], 1)
    q, k, v = (part.unflatten(2, (attention_heads, -1)).transpose(1, 2) for part in (q, *kv.chunk(2, 2)))
    if on_cpu and kv.shape[1] <= 32:
        scores = q @ k.mT * q.shape[3] ** -0.5
        attended: Tensor = (scores if mask is None else scores + mask).softmax(3) @ v
    else:
        attended = F.scaled_dot_product_attention(q, k, v, mask)
    return attended.transpose(1, 2).flatten(2)


def _attend_elementwise(
    q: Tensor, kv: Tensor, attention_heads: int, mask: Tensor | None, prefix: Tensor
) -> Tensor:
    """For a word and an end token: the prefix is never copied for the batch, nor differentiated."""
    q, k, v, kept_k, kept_v = (
        part.unflatten(-1, (attention_heads, -1)) for part in (q, *kv.chunk(2, -1), *prefix.chunk(2, -1))
    )
    scores = [torch.einsum("bqhd,chd->bcqh", q, kept_k), (q[:, None] * k[:, :, None]).sum(4)]
    joined = torch.cat(scores, 1) * q.shape[3] ** -0.5
    weights = (joined if mask is None else joined + mask.T[:, :, None]).softmax(1)
    on_kept, on_own = weights.split([len(prefix), kv.shape[1]], 1)
    own: Tensor = (on_own[..., None] * v[:, :, None]).sum(1)
    return (torch.einsum("bcqh,chd->bqhd", on_kept, kept_v) + own).flatten(2)


def additive(visible: Tensor) -> Tensor | None:
    """An attention mask from which keys each query may see; None if it hides nothing."""
    if visible.all():
        return None
    return torch.zeros(visible.shape, device=visible.device).masked_fill(~visible, -torch.inf)
