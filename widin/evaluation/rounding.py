"""Whether a tower may embed in eight bits: it must give nearly the embeddings of fp32, on the user's own images."""

import torch

from widin.core.pictures import Pictures
from widin.core.stage import Context, Stage, Tensors
from widin.encoders import embed_pictures
from widin.encoders.int8 import Int8Products
from widin.model.towers import Tower

SAMPLE = 4
LEAST_COSINE = 0.995
"""Of any one image. It is about what casting SigLIP 2's weights to bf16 costs."""
LEAST_SHARE = 0.4
"""Of a tower's weights. A convolutional network has too few linear layers to gain: CLIP's ResNet-50 has 0.38."""


def _rounding(context: Context, tower: Tower, pictures: Pictures) -> Tensors:
    encoder = tower.load()
    exact, rounded = (embed_pictures(encoder, pictures, context.device, way) for way in ("fp32", "int8"))
    return {
        "cosines": torch.cosine_similarity(exact, rounded),
        "share": torch.tensor(Int8Products.share_of(encoder)),
    }


ROUNDING = Stage("rounding", 1, _rounding, heavy=True)


def sample_of(pictures: Pictures) -> Pictures:
    """Evenly spaced, because a set is sorted by domain and class."""
    count = min(SAMPLE, len(pictures))
    return pictures.take([number * len(pictures) // count for number in range(count)])


def objection(found: Tensors) -> str | None:
    """Why the tower keeps its precision, given the stage's output."""
    if found["share"] < LEAST_SHARE:
        return "few of its weights are in linear layers"
    if not (cosine := found["cosines"].min()) >= LEAST_COSINE:  # Also where it is not a number.
        return f"int8 changes its embeddings, to a cosine of {cosine:.4f} where {LEAST_COSINE} is needed"
    return None
