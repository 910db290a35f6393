"""Tiny data sets that a model can learn, in the layouts that real ones have."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image


def picture(label, domain, number, size=32, seed=0):
    """A noisy pattern: the class fixes its colour and blocks, and the domain its tint and contrast."""

    def random(*names):
        return np.random.default_rng([seed, *(zlib.crc32(str(name).encode()) for name in names)])

    look, style = random("class", label), random("domain", domain)
    blocks = 0.5 * look.random((4, 4, 3)) + 0.5 * look.random(3)
    cells = np.arange(size) * 4 // size
    pixels = (blocks[cells][:, cells] - 0.5) * style.uniform(0.7, 1.4) + style.uniform(0.4, 0.6, 3)
    own = random(label, domain, number)
    pixels = pixels + own.normal(0, 0.06, 3) + own.normal(0, 0.12, pixels.shape)
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def make_folders(
    root, domains=("photo", "sketch"), classes=("cat", "dog", "owl"), per_class=12, size=32, seed=0
):
    """Write <root>/<domain>/<class>/<number>.png."""
    for domain in domains:
        for label in classes:
            for number in range(per_class):
                save(picture(label, domain, number, size, seed), Path(root, domain, label, f"{number}.png"))
    return Path(root)
