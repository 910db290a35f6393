"""The scale of a head's logits, which must be known to mix it with others."""

from collections.abc import Sequence

import torch

from widin.core.graph import Node, Step, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.model.head import Head

SAMPLE = 2048


def _spreads(context: Context, embeddings: Tensors, heads: Sequence[Head]) -> Tensors:
    rows = slice(None, None, max(1, len(embeddings["x"]) // SAMPLE))
    spreads = [head.on_stored(embeddings, context.device, rows).std(1).mean() for head in heads]
    return {"spread": torch.stack(spreads)}


SPREADS = Stage("spread", 1, _spreads, brief=True)


def spread_of(lab: Lab, head: Head | Node[Head]) -> Node[float]:
    """The mean standard deviation of the head's logits, over the training images."""
    measured = Step({"embeddings": lab.embeddings, "heads": later(lambda alone: [alone], head)}, (), SPREADS)
    return later(lambda output: max(1e-12, output["spread"].item()), measured)
