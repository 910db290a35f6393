"""A set of pictures, each seen in a style."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from PIL.Image import Image

from widin.core.errors import InputError, suggest
from widin.core.hashing import digest_of
from widin.core.pictures import Pictures, reduced
from widin.restyle.crops import random_crop
from widin.restyle.families import FAMILIES

# Raise this with any change to a family's pixels, so that stored embeddings are not reused.
VERSION = 1
CROP = "crop"
_VIEWS = FAMILIES | {CROP: random_crop}


class Restyled:
    """Picture i in the style `families[i]`. A view depends on its picture and never on its position."""

    def __init__(self, pictures: Pictures, families: Sequence[str], seed: int) -> None:
        if len(families) != len(pictures):
            raise ValueError(f"{len(families)} families were given for {len(pictures)} pictures")
        if unknown := sorted(set(families) - set(_VIEWS)):
            raise InputError(f"There is no style called '{unknown[0]}'. {suggest(unknown[0], FAMILIES)}")
        self.pictures = pictures
        self.families = tuple(families)
        self.seed = seed

    @cached_property
    def fingerprint(self) -> str:
        return digest_of("restyled", VERSION, self.pictures.fingerprint, self.families, self.seed)

    @property
    def digests(self) -> list[str]:
        pairs = zip(self.pictures.digests, self.families, strict=True)
        return [digest_of("restyled", VERSION, digest, family, self.seed) for digest, family in pairs]

    def __len__(self) -> int:
        return len(self.families)

    def __getitem__(self, position: int) -> Image:
        return self._styled(position, self.pictures[position])

    def reduced(self, position: int, least_side: int) -> Image:
        if self.families[position] == CROP:
            return self[position]
        return self._styled(position, reduced(self.pictures, position, least_side))

    def _styled(self, position: int, picture: Image) -> Image:
        family = self.families[position]
        entropy = digest_of(self.seed, family, self.pictures.take([position]).fingerprint)
        return _VIEWS[family](picture, np.random.default_rng(int(entropy, 16)))

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(self.pictures.take(positions), [self.families[i] for i in positions], self.seed)
