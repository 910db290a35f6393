"""A small set made from what the dependencies ship, so that a first run downloads no data.

The source is typeset in matplotlib's fonts. `handwritten` is a sample of Alpaydin and Kaynak's Optical
Recognition of Handwritten Digits (UCI, 1998), from scikit-learn. `on_photo` sets digits on scikit-learn's
two sample photographs (by danielbuechele and vultilion, CC BY 2.0).
"""

import io
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, ImageStat

from widin.data.config import DataConfig
from widin.data.listing import Entry, Listing

CLASSES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SIDE = 64
_TYPESET_PER_CLASS = 40
_TARGET_PER_CLASS = 20
_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBol"),
    *("STIXGeneralItalic", "cmb10", "cmr10", "cmss10", "cmtt10"),
)


def read(config: DataConfig) -> Listing:
    entries = []
    for domain, make in {"typeset": _typeset, "handwritten": _handwritten, "on_photo": _on_photo}.items():
        for number, (digit, image) in enumerate(make(Random(domain))):
            file = io.BytesIO()
            image.save(file, "PNG")
            path = f"{domain}/{CLASSES[digit]}/{number}.png"
            entries.append(Entry(path, domain, CLASSES[digit], number=digit, content=file.getvalue()))
    return Listing(
        None,
        entries,
        source="typeset",
        notes=["The handwritten digits are from Alpaydin and Kaynak (UCI, 1998), through scikit-learn."],
    )


def _typeset(random: Random) -> Iterator[tuple[int, Image.Image]]:
    for digit in list(range(10)) * _TYPESET_PER_CLASS:
        page = Image.new("L", (_SIDE, _SIDE), random.randint(215, 255))
        page.paste(random.randint(0, 70), mask=_glyph(digit, random))
        yield digit, page


def _handwritten(random: Random) -> Iterator[tuple[int, Image.Image]]:
    from sklearn.datasets import load_digits

    scans = load_digits()  # [N, 8, 8] ink from 0 to 16
    for digit in range(10):
        for position in random.sample(np.flatnonzero(scans.target == digit).tolist(), _TARGET_PER_CLASS):
            scan = Image.fromarray((255 - scans.images[position] * 255 / 16).astype(np.uint8))
            enlarged = scan.resize((_SIDE * 3 // 4,) * 2, Image.Resampling.BICUBIC)
            yield digit, ImageOps.expand(enlarged, _SIDE // 8, fill=255)


def _on_photo(random: Random) -> Iterator[tuple[int, Image.Image]]:
    from sklearn.datasets import load_sample_images

    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    for digit in list(range(10)) * _TARGET_PER_CLASS:
        photo, side = random.choice(photos), random.randint(96, 200)
        left, top = random.randint(0, photo.width - side), random.randint(0, photo.height - side)
        scene = photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))
        darkest = 0 if ImageStat.Stat(scene.convert("L")).mean[0] > 128 else 175
        ink = tuple(darkest + random.randint(0, 80) for _ in range(3))
        scene.paste(ink, mask=_glyph(digit, random))
        yield digit, scene


def _glyph(digit: int, random: Random) -> Image.Image:
    """A mask of the digit in some font, size, place and tilt."""
    from matplotlib import get_data_path

    file = Path(get_data_path(), "fonts", "ttf", f"{random.choice(_FONTS)}.ttf")
    font = ImageFont.truetype(file, random.randint(42, 58))
    left, top, right, bottom = font.getbbox(str(digit))
    x = (_SIDE - left - right) / 2 + random.randint(-5, 5)
    y = (_SIDE - top - bottom) / 2 + random.randint(-4, 4)
    mask = Image.new("L", (_SIDE, _SIDE))
    ImageDraw.Draw(mask).text((x, y), str(digit), fill=255, font=font)
    return mask.rotate(random.uniform(-12, 12), Image.Resampling.BICUBIC)
