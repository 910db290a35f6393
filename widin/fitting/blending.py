"""Mixes heads whose logits have unlike scales."""

from collections.abc import Sequence

import torch

from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.model.head import Head

SAMPLE = 2048


def _spreads(context: Context, embeddings: Tensors, heads: Sequence[Head]) -> Tensors:
    stride = max(1, len(embeddings["x"]) // SAMPLE)
    x = (embeddings["x"][::stride] * embeddings["length"][::stride]).to(context.device)
    with torch.no_grad():
        return {"spread": torch.stack([head.to(context.device)(x).std(1).mean() for head in heads])}


SPREADS = Stage("spread", 1, _spreads, brief=True)


def on_one_scale(shares: Sequence[float], heads: Sequence[Head], spreads: Sequence[float]) -> list[Head]:
    """Scales the heads' logits to one spread, and each by its share, so that a share means what it says."""
    common = sum(share * spread for share, spread in zip(shares, spreads, strict=True))
    return [
        Head.sum([(share * common / spread, head)])
        for share, head, spread in zip(shares, heads, spreads, strict=True)
    ]


def spreads_of(lab: Lab, heads: Sequence[Head]) -> list[float]:
    """The mean standard deviation of each head's logits, over the training images."""
    measured = lab.runner.run(SPREADS, embeddings=lab.embeddings, heads=heads)
    return measured["spread"].clamp(min=1e-12).tolist()


def blend(lab: Lab, shares: Sequence[tuple[float, Head]]) -> Head:
    heads = [head for _, head in shares]
    scaled = on_one_scale([share for share, _ in shares], heads, spreads_of(lab, heads))
    return Head.sum([(1.0, head) for head in scaled])
