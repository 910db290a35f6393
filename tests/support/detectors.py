"""Pictures that need no files."""

import numpy as np
from PIL import Image

from widin.pictures import digest_of


class Drawn:
    """Random pictures of the given (width, height), which count how often they are decoded."""

    def __init__(self, sizes, seeds=None):
        self.sizes = list(sizes)
        self.seeds = list(range(len(self.sizes)) if seeds is None else seeds)
        self.decoded = []

    @property
    def fingerprint(self):
        return digest_of(self.sizes, self.seeds)

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, position):
        size = self.sizes[position]
        self.decoded.append(position)
        blots = np.random.default_rng(self.seeds[position]).integers(0, 256, (6, 6, 3), dtype=np.uint8)
        return Image.fromarray(blots).resize(size)

    def take(self, positions):
        return Drawn([self.sizes[i] for i in positions], [self.seeds[i] for i in positions])
