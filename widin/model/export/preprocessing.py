"""Finds plain Pillow steps that give the same pixels as a tower's own library."""

from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from widin.core.errors import InputError
from widin.data.images import MAX_ASPECT
from widin.encoders import ImageEncoder
from widin.model.export.classify import pixels_of

# Odd and even margins, both ways up, enlarged and reduced.
_SIZES = ((97, 61), (53, 80), (131, 64), (75, 102), (403, 300), (517, 701))
_FILTERS = ("BICUBIC", "BILINEAR", "LANCZOS", "NEAREST")


def trial_pictures() -> list[Image.Image]:
    random = np.random.default_rng(0)
    blocks = (random.integers(0, 256, (height // 8, width // 8, 3), np.uint8) for width, height in _SIZES)
    return [
        Image.fromarray(block).resize(size, Image.Resampling.NEAREST)
        for block, size in zip(blocks, _SIZES, strict=True)
    ]


def steps_of(encoder: ImageEncoder) -> dict[str, Any]:
    """Each library states its steps in its own way, so the usual ones are tried until the pixels agree."""
    black, white = (
        encoder.preprocess(Image.new("RGB", (64, 64), fill))[:, 0, 0].double() for fill in ("black", "white")
    )
    std, side = 1 / (white - black), encoder.input_size
    shared = {"max_aspect": MAX_ASPECT, "crop": side, "mean": (-black * std).tolist(), "std": std.tolist()}
    shared["squash_over"] = encoder.squash_over
    wanted = [(picture, encoder.preprocess(picture).numpy()) for picture in trial_pictures()]
    is_square = all(pixels.shape == (3, side, side) for _, pixels in wanted)
    choices = product(range(side, 2 * side), _FILTERS, (False, True), (False, True)) if is_square else ()
    for choice in choices:
        steps = shared | dict(zip(("resize", "resample", "keep_aspect", "round_crop"), choice, strict=True))
        if all(np.allclose(pixels_of(picture, steps), pixels, atol=1e-4) for picture, pixels in wanted):
            return steps
    raise InputError(
        "This model cannot be exported: its image tower prepares pictures in another way than by resizing "
        "them and cutting out the middle square."
    )
