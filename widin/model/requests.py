"""A client's images, as a server may take them: never as paths, and within limits."""

import base64
import binascii
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from widin.core.errors import InputError
from widin.data.images import MAX_PIXELS, UnreadableImageError, opened
from widin.model.classifier import IMAGES_AT_ONCE, Classifier
from widin.model.given import Given, each_of
from widin.model.kinds import Answers

MOST_BYTES, MOST_IMAGES, MOST_PIXELS = 100_000_000, 1024, 1_000_000_000
URL_SAFE = bytes.maketrans(b"-_", b"+/")


def over_the_limit(limit: int, unit: str) -> InputError:
    return InputError(f"The request is over the limit of {limit:,} {unit}. Send it in several parts.")


def answers_to(classifier: Classifier, request: Any) -> Iterator[Answers]:
    """The whole request is checked before any image is decoded."""
    given = [*islice(each_of(request), MOST_IMAGES + 1)]
    if len(given) > MOST_IMAGES:
        raise over_the_limit(MOST_IMAGES, "images")
    if sum(len(image) for image in given if isinstance(image, str | bytes)) > MOST_BYTES:
        raise over_the_limit(MOST_BYTES, "bytes")
    images = [_decoded(number, image) for number, image in enumerate(given)]
    pixels = [_pixels(number, image) for number, image in enumerate(images)]
    if sum(pixels) > MOST_PIXELS:
        raise over_the_limit(MOST_PIXELS, "pixels")
    for numbers in _batches(pixels):
        batch = Given.of([(at, images[at]) for at in numbers], classifier.opened.description.pixel_range)
        yield classifier.answer_readable(batch)


def _decoded(number: int, image: object) -> Any:
    if isinstance(image, bytes | Image.Image | np.ndarray):
        return image
    if isinstance(image, str):
        is_uri = image.startswith("data:") and ";base64," in image[:200]
        text = (image.partition(",")[2] if is_uri else image).encode(errors="replace")
        text = text.translate(URL_SAFE, b" \t\r\n").rstrip(b"=")
        try:
            return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
        except binascii.Error:
            pass
    raise InputError(
        f"Image {number} is not base64, a data URI, bytes, a PIL image or an array. "
        "This model reads no paths and no addresses: to predict from files, use widin.load."
    )


def _pixels(number: int, image: Any) -> int:
    if isinstance(image, np.ndarray):
        return image.size // 3
    try:
        with opened(image) as picture:
            return picture.width * picture.height
    except UnreadableImageError as error:
        raise UnreadableImageError(f"image {number}", error.reason) from None


def _batches(pixels: Iterable[int]) -> Iterator[list[int]]:
    """A batch is decoded on several threads, so together it has no more pixels than one image may."""
    numbers: list[int] = []
    room = MAX_PIXELS
    for number, size in enumerate(pixels):
        if numbers and (size > room or len(numbers) == IMAGES_AT_ONCE):
            yield numbers
            numbers, room = [], MAX_PIXELS
        numbers, room = [*numbers, number], room - size
    yield from [numbers] if numbers else []
