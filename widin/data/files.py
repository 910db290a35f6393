"""Finding images among whatever else a folder holds."""

import heapq
import os
import posixpath
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

from widin.core.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
)
_SYSTEM_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def walk(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[str]:
    """Files under `folder`, in order, as relative paths with forward slashes. Links are followed."""

    def visit(path: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in above:
            return
        try:
            with os.scandir(path) as found:
                children = sorted(found, key=lambda child: child.name)
        except OSError as error:
            raise InputError(f"Cannot list the folder {path}: {error.strerror}.") from None
        for child in children:
            if is_clutter(child.name):
                continue
            if child.is_symlink() and not Path(child.path).exists():
                if child.name.lower().endswith(suffixes):
                    yield prefix + child.name  # named later, with all the other missing images
                elif "." not in child.name:
                    raise InputError(f"{child.path} links to a folder that is missing. Mend or remove it.")
            elif child.is_dir():
                yield from visit(child.path, f"{prefix}{child.name}/", above | {real})
            elif child.name.lower().endswith(suffixes):
                yield prefix + child.name

    return visit(str(folder), "", frozenset())


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """The files named, and the images anywhere under the folders named, sorted and each once."""

    def under(path: Path) -> Iterator[Path]:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        images = (path / name for name in walk(path)) if path.is_dir() else iter([path])
        if (first := next(images, None)) is None:
            raise InputError(f"{path} holds no images (files ending in .jpg, .png, .webp and the like).")
        return chain([first], images)

    return (path for path, _ in groupby(heapq.merge(*(under(Path(path)) for path in paths))))


def joined(root: Path, relative: str) -> str:
    """`..` is taken by name, so that a folder beside a linked root is found beside the link."""
    return os.path.normpath(f"{root}/{relative}" if not os.path.isabs(relative) else relative)  # noqa: PTH117


def portable(listed: str) -> str:
    """A path from a list or a manifest, which may have been written on Windows."""
    return posixpath.normpath(listed.replace("\\", "/"))


def is_listed_clutter(path: str) -> bool:
    """Lists made with `find` or `dir` take in the litter that operating systems leave."""
    return "__MACOSX/" in path or path.rpartition("/")[2].startswith(("._", ".DS_Store", "Thumbs.db"))
