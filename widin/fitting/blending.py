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


def blend(lab: Lab, shares: Sequence[tuple[float, Head]]) -> Head:
    """Brings the heads' logits to one spread over the training images, so that a share means what it says."""
    measured = lab.runner.run(SPREADS, embeddings=lab.embeddings, heads=[head for _, head in shares])
    pairs = list(zip(shares, measured["spread"].clamp(min=1e-12).tolist(), strict=True))
    common = sum(share * spread for (share, _), spread in pairs)
    return Head.sum([(share * common / spread, head) for (share, head), spread in pairs])
