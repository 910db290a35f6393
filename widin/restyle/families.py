"""The styles. Each keeps an image's shapes and changes its look, with a strength drawn from `rng`."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.random import Generator
from PIL import ImageEnhance, ImageOps
from PIL.Image import Image, Quantize, Resampling, fromarray

from widin.data import within_aspect
from widin.restyle.camera import camera
from widin.restyle.filters import (
    SHORT_SIDE,
    blurred,
    cloud,
    gradient,
    grey,
    kuwahara,
    length,
    smooth,
    stretched,
    to_image,
    to_pixels,
)

Style = Callable[[Image, Generator], Image]


def edges(image: Image, rng: Generator) -> Image:
    """Contours alone, dark on white or, less often, light on black."""
    slope = gradient(smooth(grey(image), length(image, rng, 0.7, 1.6)))
    ink = stretched(slope, rng.uniform(0.94, 0.985)) ** rng.uniform(1.2, 2.2)
    return to_image(ink if rng.random() < 0.25 else 1 - ink)


def pencil(image: Image, rng: Generator) -> Image:
    """Grainy graphite wherever the image is darker than its surroundings."""
    light = smooth(grey(image), length(image, rng, 0.3, 0.8))
    surroundings = grey(blurred(image, length(image, rng, 2, 7)))
    ink = stretched((1 - (light + 0.1) / (surroundings + 0.1)).clip(0, 1), rng.uniform(0.95, 0.99))
    ink += rng.uniform(0, 0.25) * (1 - surroundings) ** 2
    return to_image(1 - ink * (1 + 0.2 * cloud(image.size, (1, length(image, rng, 1, 6)), rng)))


def threshold(image: Image, rng: Generator) -> Image:
    """Black ink on white: pen lines, with the deepest shadows filled in."""
    sigma = length(image, rng, 0.8, 1.6)
    light = smooth(grey(image), sigma)
    lines = stretched(smooth(light, 1.5 * sigma) - light, rng.uniform(0.85, 0.93)) > 0.7
    shadows = light < np.quantile(light[::2, ::2], rng.uniform(0, 0.3))
    return fromarray(~(lines | shadows)).convert("RGB")


def posterise(image: Image, rng: Generator) -> Image:
    """A few levels in each channel."""
    steps = int(rng.integers(2, 5))
    soft = ImageOps.autocontrast(blurred(image, length(image, rng, 0.4, 1.4)), preserve_tone=True)
    return soft.point([round(round(value / 255 * steps) * 255 / steps) for value in range(256)] * 3)


def cartoon(image: Image, rng: Generator) -> Image:
    """Flat, bright regions from a small palette, with dark outlines."""
    soft = blurred(image, length(image, rng, 1.2, 2.2))
    bright = ImageEnhance.Color(soft).enhance(rng.uniform(1.2, 2))
    flat = to_pixels(bright.quantize(int(rng.integers(8, 17)), Quantize.FASTOCTREE).convert("RGB"))
    light = smooth(grey(image), length(image, rng, 1, 1.6))
    outline = stretched(smooth(light, length(image, rng, 1.5, 2)) - light, rng.uniform(0.92, 0.97))
    return to_image(flat ** rng.uniform(0.55, 0.9) * (3 - 3 * outline).clip(0, 1)[..., None])


def oil(image: Image, rng: Generator) -> Image:
    """Patches of rich paint, lit from one side."""
    patches = kuwahara(image, length(image, rng, 3, 7))
    # The filter wipes out thin lines, which are all that a drawing has: paint them back in.
    lines = (6 * np.abs(grey(image) - grey(patches)) - 1).clip(0, 1)
    patches.paste(image, mask=to_image(lines).convert("L"))
    paint = ImageEnhance.Color(patches).enhance(rng.uniform(1.1, 1.8))
    grain = (length(image, rng, 2, 8), length(image, rng, 2, 8))
    relief = scipy.ndimage.sobel(grey(paint) + 0.04 * cloud(image.size, grain, rng), int(rng.integers(2)))
    return to_image(to_pixels(paint) + rng.uniform(0.04, 0.14) * relief[..., None])


def strokes(image: Image, rng: Generator) -> Image:
    """A watercolour by an unsteady hand: wavering contours and a pale, uneven wash."""
    wave, bristle = length(image, rng, 10, 22), length(image, rng, 2, 4)
    sway, jitter = length(image, rng, 1.5, 3), length(image, rng, 0.5, 1.3)
    rows, columns = (
        (axis + sway * cloud(image.size, (wave, wave), rng) + jitter * cloud(image.size, grain, rng))
        .round()
        .astype(np.int32)
        for axis, grain in zip(
            np.indices((image.height, image.width), dtype=np.float32, sparse=True),
            [(bristle, 3 * bristle), (3 * bristle, bristle)],
            strict=True,
        )
    )
    sources = rows.clip(0, image.height - 1) * image.width + columns.clip(0, image.width - 1)
    paint = to_pixels(blurred(image, length(image, rng, 0.6, 1.2))).reshape(-1, 3).take(sources, axis=0)
    wash = rng.uniform(0.55, 0.85) + 0.08 * cloud(image.size, (wave, wave), rng).clip(-3, 3)
    return to_image(paint ** wash[..., None])


def colour_shift(image: Image, rng: Generator) -> Image:
    """Other hues, between a tinted black and a tinted white so that grey images change too."""
    turn, vividness = int(rng.integers(40, 216)), rng.uniform(0.6, 2)
    values = np.arange(256)
    table = np.concatenate([(values + turn) % 256, (values * vividness).clip(0, 255), values])
    turned = image.convert("HSV").point(table.astype(int).tolist()).convert("RGB")
    black, white = rng.uniform(0, 70, (3, 1)), rng.uniform(175, 255, (3, 1))
    tint = black + (white - black) * (values / 255) ** np.exp(rng.uniform(-0.5, 0.5, (3, 1)))
    return turned.point(tint.ravel().astype(int).tolist())


def solarise(image: Image, rng: Generator) -> Image:
    """Tones above a turning point are reversed. A low point gives nearly a negative."""
    turn = rng.uniform(20, 180)
    curve = np.interp(np.arange(256), [0, turn, 255], [255 - turn, 255, rng.uniform(0, 30)])
    return ImageOps.autocontrast(image, preserve_tone=True).point(curve.astype(int).tolist() * 3)


def blur(image: Image, rng: Generator) -> Image:
    """Lost detail: out of focus, or in coarse pixels."""
    if rng.random() < 0.5:
        return blurred(image, length(image, rng, 2, 4))
    cell = max(length(image, rng, 3.5, 7), 1.2)
    coarse = (max(1, round(image.width / cell)), max(1, round(image.height / cell)))
    return image.resize(coarse, Resampling.BOX).resize(image.size, Resampling.NEAREST)


def noise(image: Image, rng: Generator) -> Image:
    """Coloured grain."""
    grain = length(image, rng, 1, 2.5)
    speckle = np.stack([cloud(image.size, (grain, grain), rng) for _ in range(3)], axis=-1)
    return to_image(to_pixels(image) + rng.uniform(0.1, 0.25) * speckle)


def texture(image: Image, rng: Generator) -> Image:
    """Printed on stained cloth: a wavy weave over patches of colour."""
    rows, columns = np.indices((image.height, image.width), dtype=np.float32, sparse=True)
    angle, stain = rng.uniform(0, np.pi), length(image, rng, 20, 60)
    pitch = 2 * np.pi / max(length(image, rng, 5, 14), 2.5)
    across, down = pitch * float(np.cos(angle)), pitch * float(np.sin(angle))
    stains = np.stack([cloud(image.size, (stain, stain), rng) for _ in range(3)], axis=-1)
    warp = np.sin(columns * across + rows * down + 1.5 * stains[..., 0])
    weft = rng.uniform(0, 1) * np.sin(rows * across - columns * down + 1.5 * stains[..., 1])
    cloth = 0.55 + 0.2 * stains + 0.25 * (warp + weft)[..., None]
    share = rng.uniform(0.25, 0.45)
    return to_image((1 - share) * to_pixels(image) + share * cloth)


def _at_working_size(style: Style) -> Style:
    def restyle(image: Image, rng: Generator) -> Image:
        image = within_aspect(image)
        shrink = SHORT_SIDE / min(image.size)
        if shrink < 1:
            size = (round(image.width * shrink), round(image.height * shrink))
            image = image.resize(size, Resampling.BILINEAR, reducing_gap=2)
        return style(image, rng)

    return restyle


_STYLES = (
    edges,
    threshold,
    cartoon,
    strokes,
    colour_shift,
    noise,
    pencil,
    posterise,
    oil,
    solarise,
    blur,
    texture,
)
FAMILIES: dict[str, Style] = {style.__name__: _at_working_size(style) for style in _STYLES} | {
    "camera": camera
}
