"""Operations that several styles share. Colour is [H, W, 3] and grey is [H, W], float32 from 0 to 1."""

import numpy as np
import scipy
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Pixels = NDArray[np.float32]

# Larger images are shrunk to this short side, and every length in a style is tuned for it.
SHORT_SIDE = 256


def to_pixels(image: Image.Image) -> Pixels:
    return np.asarray(image, dtype=np.float32) / np.float32(255)


def to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray((pixels.clip(0, 1) * 255 + 0.5).astype(np.uint8)).convert("RGB")


def length(image: Image.Image, rng: np.random.Generator, least: float, most: float) -> float:
    """A random length in pixels, scaled so that a style looks alike at every image size."""
    return rng.uniform(least, most) * min(image.size) / SHORT_SIDE


def grey(image: Image.Image) -> Pixels:
    return to_pixels(image.convert("L"))


def smooth(plane: Pixels, sigma: float) -> Pixels:
    return np.asarray(scipy.ndimage.gaussian_filter(plane, sigma, truncate=3))


def blurred(image: Image.Image, sigma: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def gradient(plane: Pixels) -> Pixels:
    return np.asarray(np.hypot(scipy.ndimage.sobel(plane, 0), scipy.ndimage.sobel(plane, 1)))


def stretched(ink: Pixels, quantile: float) -> Pixels:
    """Scales so that `quantile` becomes 1. The floor keeps a blank image's rounding errors faint."""
    full = max(float(np.quantile(ink[::2, ::2], quantile)), 0.02)
    return np.asarray((ink / full).clip(0, 1))


def cloud(size: tuple[int, int], grain: tuple[float, float], rng: np.random.Generator) -> Pixels:
    """Smooth noise of about unit spread, with blobs `grain` pixels wide and high."""
    columns, rows = (int(side / max(step, 1)) + 2 for side, step in zip(size, grain, strict=True))
    coarse = Image.fromarray(rng.standard_normal((rows, columns), dtype=np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def kuwahara(image: Image.Image, radius: float) -> Image.Image:
    """Gives each pixel the mean colour of its calmest quadrant: flattens texture and keeps contours."""
    reach = max(1, round(radius / 2))
    light = grey(image)
    mean = scipy.ndimage.uniform_filter(light, 2 * reach + 1)
    variance = scipy.ndimage.uniform_filter(light * light, 2 * reach + 1) - mean * mean
    colours = np.asarray(image.filter(ImageFilter.BoxBlur(reach)))
    rows, columns = np.indices((image.height, image.width), dtype=np.int32, sparse=True)
    centres = np.stack(
        [
            (rows + down).clip(0, image.height - 1) * image.width + (columns + right).clip(0, image.width - 1)
            for down in (-reach, reach)
            for right in (-reach, reach)
        ],
        axis=-1,
    )
    calmest = np.take_along_axis(centres, variance.take(centres).argmin(-1, keepdims=True), -1)[..., 0]
    return Image.fromarray(colours.reshape(-1, 3).take(calmest, axis=0))
