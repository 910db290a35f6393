"""Any ordinary image, as the upright RGB picture that a person sees."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from widin.core.errors import InputError

register_heif_opener()

PixelRange = tuple[float, float]
"""The stored values that stand for black and for white."""

MAX_PIXELS = 80_000_000
MAX_ASPECT = 32
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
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
_16_BIT_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


class UnreadableImageError(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.name, self.reason)


class Checked(NamedTuple):
    width: int
    height: int
    brightest: int | None
    """For a file of more than 8 bits a channel: its brightest value as it opens, from 0 to 255."""
    unread: str | None
    """What the file holds and a model does not see, in words that follow "Images"."""


def open_image(
    source: str | Path | bytes | Image.Image,
    pixel_range: PixelRange | None = None,
    least_side: int | None = None,
) -> Image.Image:
    """Decode an image. EXIF rotation is applied, transparency lies on white, and 16 bits become 8.

    `pixel_range` applies only to images of more than 8 bits a channel. A JPEG file is halved, up to three times,
    while both of its sides stay at `least_side` or more.
    """
    with opened(source) as image:
        if least_side and image.format in ("JPEG", "MPO") and image is not source:
            image.draft(None, (least_side, least_side))
        if pixel_range and not isinstance(source, Image.Image) and _is_16_bit_colour(image):
            return _as_rgb(_colour_within(pixel_range, image, source))
        return _as_rgb(image, pixel_range)


def checked(source: Path | bytes) -> Checked:
    """What `open_image` would give. Reads to the end, so a cut-off file fails."""
    with opened(source) as image:
        unread = _unread(image)
        if image.format not in ("JPEG", "MPO"):
            is_deep = _is_deep_grey(image) or _is_16_bit_colour(image)
            picture = _as_rgb(image)
            return Checked(*picture.size, int(np.asarray(picture).max()) if is_deep else None, unread)
        width, height = image.size[::-1] if _orientation(image) in (5, 6, 7, 8) else image.size
        image.draft(None, (1, 1))  # an eighth of the size decodes several times faster
        _as_rgb(image)
        return Checked(width, height, None, unread)


def begins_as_image(path: str | Path) -> bool:
    """By its header alone."""
    try:
        with opened(path):
            return True
    except UnreadableImageError as error:
        return error.reason.endswith(_TOO_LARGE)


def _unread(image: Image.Image) -> str | None:
    # A camera's JPEG may have a preview or a depth map as its second picture.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        return "with several pages or frames, of which only the first is read"
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 0) > len({*image.getbands()} - {"X"}):
        return "with more channels than colour and transparency, of which only those are read"
    if max(image.size) > MAX_ASPECT * min(image.size):
        return f"over {MAX_ASPECT} times as long as they are wide, of which only the middle is read"
    return None


def digest_within(pixel_range: PixelRange | None, file_digest: str) -> str:
    """A picture's digest. The same file gives other pixels under another range."""
    if pixel_range is None:
        return file_digest
    black, white = map(float, pixel_range)
    return hashlib.sha256(f"{file_digest} from {black} to {white}".encode()).hexdigest()


def within_aspect(picture: Image.Image) -> Image.Image:
    """The picture or, of a long strip, its middle. Scaling a whole strip by its short side takes gigabytes."""
    longest = MAX_ASPECT * min(picture.size)
    if max(picture.size) <= longest:
        return picture
    left, top = (max(0, side - longest) // 2 for side in picture.size)
    return picture.crop((left, top, picture.width - left, picture.height - top))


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
        reason = "not a JPEG, PNG, WebP, AVIF, HEIC, BMP, GIF, TIFF or PPM image"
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


def _as_rgb(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    # Pillow widens a 16-bit PGM to 32 bits.
    is_32_bit = image.mode == "I" and image.format != "PPM"
    image = _upright(image)
    if _is_deep_grey(image):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        # Floats span 0 to 1 and integers 16 bits, unless the values say otherwise. 32 bits often hold only 8.
        largest = float(values.max())
        usual = 1.0 if image.mode == "F" else 255.0 if is_32_bit and largest <= 255 else 65535.0
        image = Image.fromarray(_eight_bits(values, pixel_range or (0, max(usual, largest))))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(values: NDArray[np.float32], pixel_range: PixelRange) -> NDArray[np.uint8]:
    black, white = pixel_range
    spread = (values.clip(black, white) - black) * (255 / (white - black))
    return np.asarray(spread.round(), dtype=np.uint8)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _is_16_bit_colour(image: Image.Image) -> bool:
    """Pillow has no such mode: only the plan for decoding a PNG or a TIFF tells."""
    return any(_16_BIT_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", [])[:1])


def _colour_within(pixel_range: PixelRange, image: Image.Image, source: str | Path | bytes) -> Image.Image:
    """Pillow keeps only each value's high byte."""
    import imagecodecs

    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    values = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(content)
    colour = Image.fromarray(_eight_bits(values[..., :3].astype(np.float32), pixel_range))
    if image.mode == "RGBA":
        colour.putalpha(Image.fromarray((values[..., 3] >> 8).astype(np.uint8)))
    turn = _TO_UPRIGHT.get(_orientation(image))
    return colour if turn is None else colour.transpose(turn)
