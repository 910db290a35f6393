"""The same subject as another camera might have taken it: in other light, at another size, tilt and sharpness.

It never mirrors, since that can change a label: a sign that points left would point right.
"""

import math

from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageOps

from widin.data import within_aspect

TILT, SHIFT, ZOOM = 15.0, 0.1, (0.6, 1.2)
LIGHT, HUE = 0.5, 0.08
GREY_SHARE, BLURRED_SHARE = 0.1, 0.5
BLURRED_SIDE = 56
SMALLEST, LARGEST = 224, 448
"""Of the side that it works at: a thumbnail would be blurred by each step, and no tower needs more."""


def camera(image: Image.Image, rng: Generator) -> Image.Image:
    image = within_aspect(image)
    side = math.sqrt(image.width * image.height)
    image = _reframed(_scaled(image, min(LARGEST, max(SMALLEST, side))), rng)
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = change(image).enhance(rng.uniform(1 - LIGHT, 1 + LIGHT))
    image = _turned_hue(image, round(256 * rng.uniform(-HUE, HUE)))
    if rng.random() < GREY_SHARE:
        image = ImageOps.grayscale(image).convert("RGB")
    if rng.random() < BLURRED_SHARE:
        image = _scaled(image, BLURRED_SIDE).resize(image.size, Image.Resampling.BILINEAR)
    return image


def _scaled(image: Image.Image, side: float) -> Image.Image:
    """To the area of a square of that side."""
    factor = side / math.sqrt(image.width * image.height)
    size = max(1, round(factor * image.width)), max(1, round(factor * image.height))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def _reframed(image: Image.Image, rng: Generator) -> Image.Image:
    angle, zoom = math.radians(rng.uniform(-TILT, TILT)), rng.uniform(*ZOOM)
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    x, y = (extent * (0.5 + rng.uniform(-SHIFT, SHIFT)) for extent in image.size)
    # From a pixel of the view to its place in the image, with (x, y) going to the image's centre.
    matrix = (
        *(cos, sin, image.width / 2 - cos * x - sin * y),
        *(-sin, cos, image.height / 2 + sin * x - cos * y),
    )
    ground = tuple(rng.integers(256, size=3).tolist())
    return image.transform(
        image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=ground
    )


def _turned_hue(image: Image.Image, turn: int) -> Image.Image:
    table = [(level + turn) % 256 for level in range(256)] + 2 * list(range(256))
    return image.convert("HSV").point(table).convert("RGB")
