"""The usual augmentation of fine-tuning and of Tip-Adapter."""

from numpy.random import Generator
from PIL import ImageOps
from PIL.Image import Image

CROP_AREA, CROP_RATIO = (0.5, 1.0), 4 / 3


def random_crop(image: Image, rng: Generator) -> Image:
    """Half of the area or more, mirrored half of the time."""
    area, ratio = rng.uniform(*CROP_AREA), CROP_RATIO ** rng.uniform(-1, 1)
    width = max(1, round(image.width * min(1, (area * ratio) ** 0.5)))
    height = max(1, round(image.height * min(1, (area / ratio) ** 0.5)))
    left, top = int(rng.integers(image.width - width + 1)), int(rng.integers(image.height - height + 1))
    crop = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop
