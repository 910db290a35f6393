"""A picture as a tower's input."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from PIL.Image import Image
from torch import Tensor

from widin.core.pictures import Pictures, reduced
from widin.encoders.image import ImageEncoder
from widin.recipe.encoders import Precision


class Reader(NamedTuple):
    encoder: ImageEncoder
    precision: Precision

    @property
    def least_side(self) -> int | None:
        """Decoding a photograph at a reduced size moves its embedding about as little as int8 does."""
        return 2 * self.encoder.input_size if self.precision == "int8" else None

    def pixels(self, wanted: tuple[Pictures, int]) -> Tensor:
        pictures, position = wanted
        if isinstance(pictures, DecodedOnce):
            return pictures.pixels(self, position)
        return self.encoder.preprocess(_decoded(pictures, position, self.least_side))


def _decoded(pictures: Pictures, position: int, least_side: int | None) -> Image:
    return reduced(pictures, position, least_side) if least_side else pictures[position]


@dataclass(frozen=True)
class DecodedOnce:
    """Pictures that several towers read in turn. The first makes the others' pixels, which wait in memory."""

    pictures: Pictures
    readers: Sequence[Reader]
    _waiting: dict[tuple[Reader, int], Tensor] = field(default_factory=dict, init=False)

    def pixels(self, reader: Reader, position: int) -> Tensor:
        if (reader, position) not in self._waiting:
            picture = _decoded(self.pictures, position, reader.least_side)
            for alike in {
                reader,
                *(other for other in self.readers if other.least_side == reader.least_side),
            }:
                self._waiting[alike, position] = alike.encoder.preprocess(picture)
        return self._waiting.pop((reader, position))

    @property
    def fingerprint(self) -> str:
        return self.pictures.fingerprint

    @property
    def digests(self) -> Sequence[str]:
        return self.pictures.digests

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, position: int) -> Image:
        return self.pictures[position]

    def take(self, positions: Sequence[int]) -> Self:
        return replace(self, pictures=self.pictures.take(positions))
