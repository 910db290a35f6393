"""What an encoder is given: files, restyled views or crops, all behind one protocol."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Protocol, Self

from PIL.Image import Image

from widin.core.hashing import digest_of


class Pictures(Protocol):
    """An ordered, picklable set of RGB images. Decoding happens on access."""

    @property
    def fingerprint(self) -> str:
        """A digest of the pixels' sources, in order. Labels and locations are no part of it."""

    @property
    def digests(self) -> Sequence[str]:
        """A SHA-256 for each picture, which is the same in any set."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> Image: ...

    def take(self, positions: Sequence[int]) -> Self: ...


def reduced(pictures: Pictures, position: int, least_side: int) -> Image:
    """The picture, perhaps smaller, from a set that has `reduced`. A JPEG decodes many times faster so."""
    own = getattr(pictures, "reduced", None)
    return own(position, least_side) if own else pictures[position]


class Chained:
    """Several sets of pictures, one after another."""

    def __init__(self, parts: Sequence[Pictures]) -> None:
        self.parts = tuple(parts)
        self._starts = [0, *accumulate(map(len, parts))]

    @property
    def fingerprint(self) -> str:
        return digest_of("chained", [part.fingerprint for part in self.parts])

    @property
    def digests(self) -> list[str]:
        return [digest for part in self.parts for digest in part.digests]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> Image:
        at = self._part_of(position)
        return self.parts[at][position - self._starts[at]]

    def reduced(self, position: int, least_side: int) -> Image:
        at = self._part_of(position)
        return reduced(self.parts[at], position - self._starts[at], least_side)

    def take(self, positions: Sequence[int]) -> Self:
        runs = groupby(positions, self._part_of)
        return type(self)([self.parts[at].take([row - self._starts[at] for row in run]) for at, run in runs])

    def _part_of(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1
