"""What an encoder is given: files, restyled views or crops, all behind one protocol."""

from collections.abc import Sequence
from typing import Protocol, Self

from PIL.Image import Image


class Pictures(Protocol):
    """An ordered, picklable set of RGB images. Decoding happens on access."""

    @property
    def fingerprint(self) -> str:
        """A digest of the pixels' sources, in order. Labels and locations are no part of it."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> Image: ...

    def take(self, positions: Sequence[int]) -> Self: ...
