"""Finding images among whatever else a folder holds."""

import heapq
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

from widin.core.errors import InputError
from widin.data.images import begins_as_image

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
)
# Notes on single images come by the million. Of a camera's raw file or a slide, Pillow may open just a preview.
_NEVER_IMAGES = (
    *(".txt", ".json", ".xml", ".csv"),
    *(".cr2", ".nef", ".arw", ".dng", ".pef", ".thm", ".svs", ".ndpi", ".scn"),
)
_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "desktop.ini"),
}
PAPERWORK = re.compile(r"readme|licen[cs]e", re.IGNORECASE)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def walk(folder: Path, skipped: list[str] | None = None) -> Iterator[str]:
    """The images among `files_in(folder)`, and the rest into `skipped`.

    A file that is named as an image counts, so that its damage is reported. Pillow judges the others.
    """
    for path in files_in(folder):
        name = path.lower()
        if name.endswith(IMAGE_SUFFIXES) or (not name.endswith(_NEVER_IMAGES) and _is_image(folder / path)):
            yield path
        elif skipped is not None:
            skipped.append(path)


def _is_image(path: Path) -> bool:
    return path.is_file() and begins_as_image(path)


def on_skipped(paths: Iterable[str]) -> list[str]:
    if not (named := [path for path in paths if not PAPERWORK.match(path.rpartition("/")[2])]):
        return []
    shown = ", ".join([*named[:3], *(["..."] if named[3:] else [])]).encode(errors="replace").decode()
    return [f"Files that are not images, and were not used: {len(named):,} ({shown})."]


def files_in(folder: Path) -> Iterator[str]:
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
        if any(
            child.name == "sweep.json" for child in children
        ):  # its tables name the images, and are not data
            return
        for child in children:
            if is_clutter(child.name):
                continue
            if child.is_symlink() and "." not in child.name and not Path(child.path).exists():
                raise InputError(f"{child.path} links to a folder that is missing. Mend or remove it.")
            if child.is_dir():
                yield from visit(child.path, f"{prefix}{child.name}/", above | {real})
            else:
                yield prefix + child.name

    return visit(str(folder), "", frozenset())


def find_images(paths: Iterable[Path], skipped: list[str] | None = None) -> Iterator[Path]:
    """The files named, and the images anywhere under the folders named, sorted and each once."""

    def under(path: Path) -> Iterator[Path]:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        images = (path / name for name in walk(path, skipped)) if path.is_dir() else iter([path])
        if (first := next(images, None)) is None:
            raise InputError(
                f"{path} holds no images in a format that can be read, such as JPEG, PNG or WebP."
            )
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
