"""The new domain's images: found, checked, and each counted once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from platformdirs import user_cache_path

from widin.core.errors import InputError
from widin.data import ImageSet, PixelRange, find_images
from widin.data.files import on_skipped
from widin.data.images import digest_within
from widin.data.inspection import inspect
from widin.data.listing import Entry
from widin.data.names import some


@dataclass(frozen=True)
class NewImages:
    root: Path
    """The deepest folder that holds them all."""
    digests: dict[str, str]
    """Of every readable file, by its path from the root."""
    pictures: ImageSet
    """One for each digest, in the digests' order. That order is as good as random, and no renaming changes it."""
    notes: list[str]

    def path(self, position: int) -> str:
        return str(self.root / self.pictures.paths[position])


def read_images(
    given: Sequence[Path], pixel_range: PixelRange | None, progress: Callable[[int, int], None]
) -> NewImages:
    places = [Path(os.path.normpath(path.expanduser().absolute())) for path in given]
    skipped: list[str] = []
    files = list(find_images(places, skipped))
    root = Path(os.path.commonpath([place if place.is_dir() else place.parent for place in places]))
    entries = [Entry(file.relative_to(root).as_posix(), "new", "") for file in files]
    facts, unreadable = inspect({"new": entries}, root, user_cache_path("widin-orch") / "index", progress)
    found = zip(entries, facts["new"]["digest"].to_pylist(), strict=True)
    digests = {entry.path: digest_within(pixel_range, digest) for entry, digest in found}
    if not digests:
        raise InputError(f"None of the {len(files):,} image(s) can be read: {some(unreadable, 5)}.")
    paths = {digest: path for path, digest in reversed(digests.items())}
    notes = [f"{len(unreadable):,} unreadable image(s) were left out: {some(unreadable, 5)}."] * bool(
        unreadable
    )
    notes += on_skipped(skipped)
    if copies := len(digests) - len(paths):
        notes.append(f"{copies:,} file(s) are copies of another, and count once.")
    order = sorted(paths)
    rows = {
        "path": [paths[digest] for digest in order],
        "digest": order,
        "pixel_range": [pixel_range] * len(order),
    }
    return NewImages(root, digests, ImageSet(pa.table(rows), root), notes)
