"""A caller's images, in whatever form they come."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from widin.core.errors import InputError
from widin.core.hashing import file_digest
from widin.data import PixelRange, open_image
from widin.data.images import UnreadableImageError, digest_within

ImageLike = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Images = ImageLike | Iterable[ImageLike]


def each_of(images: Images) -> Iterable[Any]:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OSU":
        return images if images.ndim == 4 else [images]
    several = isinstance(images, Iterable) and not isinstance(images, str | bytes | io.IOBase)
    return images if several else [images]  # type: ignore[return-value]


@dataclass(frozen=True)
class Given:
    """Pictures. One that cannot be read counts as blank, and its error goes into `faults`."""

    images: Sequence[Path | bytes | Image.Image]
    numbers: Sequence[int]
    """Each one's place among all of the caller's."""
    pixel_range: PixelRange | None
    faults: dict[int, UnreadableImageError] = field(default_factory=dict)

    @classmethod
    def of(cls, numbered: Sequence[tuple[int, object]], pixel_range: PixelRange | None) -> Self:
        return cls([_checked(*pair) for pair in numbered], [number for number, _ in numbered], pixel_range)

    @property
    def digests(self) -> list[str]:
        return [digest_within(self.pixel_range, _content_digest(image)) for image in self.images]

    @property
    def fingerprint(self) -> str:
        # As an ImageSet's, so that random crops fall where they fell in the sweep.
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, position: int) -> Image.Image:
        return self.reduced(position, None)

    def reduced(self, position: int, least_side: int | None) -> Image.Image:
        image, number = self.images[position], self.numbers[position]
        try:
            return open_image(image, self.pixel_range, least_side)
        except UnreadableImageError as error:
            name = error.name[:300] if isinstance(image, Path) else f"image {number}"
            self.faults[number] = UnreadableImageError(name, error.reason)
            return Image.new("RGB", (64, 64))

    def raise_first_fault(self) -> None:
        if self.faults:
            raise self.faults[min(self.faults)]

    def take(self, positions: Sequence[int]) -> Self:
        return replace(
            self, images=[self.images[at] for at in positions], numbers=[self.numbers[at] for at in positions]
        )


def _checked(number: int, image: object) -> Path | bytes | Image.Image:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"Image {number} is an array of {image.dtype} with the shape {image.shape}. "
                "An array must hold RGB values from 0 to 255 as uint8, in the shape (height, width, 3)."
            )
        return Image.fromarray(image)
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, bytes | Image.Image):
        return image
    raise InputError(
        f"Image {number} is of the type {type(image).__name__}. An image is a path, a file's bytes, "
        "a PIL image or an RGB array. For an open file, give its read()."
    )


def _content_digest(image: Path | bytes | Image.Image) -> str:
    if isinstance(image, Path):
        return file_digest(image) if os.access(image, os.R_OK) and image.is_file() else ""
    return hashlib.sha256(image if isinstance(image, bytes) else image.tobytes()).hexdigest()
