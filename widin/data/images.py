"""Any ordinary image, as the upright RGB picture that a person sees."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from widin.errors import InputError

MAX_PIXELS = 80_000_000
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels; scale it down"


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
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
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


def _as_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    # Integers span 16 bits and floats span 0 to 1, unless the values say that the range is wider.
    white = max(1.0 if image.mode == "F" else 65535.0, float(values.max()))
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
