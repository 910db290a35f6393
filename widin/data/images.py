"""Any ordinary image, as the upright RGB picture that a person sees."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from widin.core.errors import InputError

MAX_PIXELS = 80_000_000
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels; scale it down"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAY_HOLD_ORIENTATION = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")


class UnreadableImageError(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.name, self.reason)


def open_image(source: str | Path | bytes | Image.Image) -> Image.Image:
    """Decode an image. EXIF rotation is applied, transparency lies on white, and 16 bits become 8."""
    with opened(source) as image:
        return _as_rgb(image)


def checked_size(content: bytes) -> tuple[int, int]:
    """The width and height that `open_image` would give. Reads to the end, so a cut-off file fails."""
    with opened(content) as image:
        if image.format not in ("JPEG", "MPO"):
            return _as_rgb(image).size
        width, height = image.size
        on_its_side = _orientation(image) in (5, 6, 7, 8)
        image.draft(None, (1, 1))  # an eighth of the size decodes several times faster
        _as_rgb(image)
        return (height, width) if on_its_side else (width, height)


@contextmanager
def opened(source: str | Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """An image not yet decoded. Whatever goes wrong in the block is blamed on the file."""
    name = str(source) if isinstance(source, str | Path) else "the image"
    try:
        if isinstance(source, Image.Image):
            yield _within_limit(source, name)
        else:
            with Image.open(
                io.BytesIO(source) if isinstance(source, bytes) else source, "r", _FORMATS
            ) as image:
                yield _within_limit(image, name)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(name, _TOO_LARGE) from None
    except UnidentifiedImageError:
        reason = "not a JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or PPM image"
        raise UnreadableImageError(name, reason) from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        raise UnreadableImageError(name, getattr(error, "strerror", None) or str(error)) from None


def _within_limit(image: Image.Image, name: str) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(name, f"{image.width} x {image.height} is {_TOO_LARGE}")
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged tags raise many kinds, and leave the pixels whole
        return 1


def _upright(image: Image.Image) -> Image.Image:
    """A copy. Pillow's `exif_transpose` writes all the other tags anew, and fails on untidy ones."""
    image.load()  # first, so that damaged pixels are not taken for damaged tags
    turn = _TO_UPRIGHT.get(_orientation(image))
    upright = image.copy() if turn is None else image.transpose(turn)
    for key in _MAY_HOLD_ORIENTATION:  # or opening it again would turn it again
        upright.info.pop(key, None)
    return upright


def _as_rgb(image: Image.Image) -> Image.Image:
    # Pillow widens a 16-bit PGM to 32 bits.
    is_32_bit = image.mode == "I" and image.format != "PPM"
    image = _upright(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image, is_32_bit)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image, is_32_bit: bool) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    largest = float(values.max())
    # Floats span 0 to 1 and integers 16 bits, unless the values say otherwise. 32 bits often hold only 8.
    usual = 1.0 if image.mode == "F" else 255.0 if is_32_bit and largest <= 255 else 65535.0
    white = max(usual, largest)
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
