"""CUB-200-2011 as distributed, with CUB-200-Paintings as a target where there is a copy."""

import os
from collections.abc import Callable, Iterator
from math import isfinite
from pathlib import Path
from typing import TypeVar

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.catalogue import CATALOGUE, how_to_get
from widin.data.config import DataConfig
from widin.data.files import portable, walk
from widin.data.listing import Box, Entry, Listing
from widin.data.names import class_key
from widin.data.tables import read_lines

T = TypeVar("T")
PHOTO, PAINTING = "photo", "painting"
_PAINTING_FOLDERS = {"cub200painting", "cub200paintings", "cub200drawing"}


def read(config: DataConfig) -> Listing:
    root = config.location()
    classes = _by_id(root / "classes.txt", str)
    listing = Listing(root, list(_photos(root, classes)), source=PHOTO)
    asked = {class_key(name) for name in (*(config.sources or [PHOTO]), *(config.targets or ()))}
    if config.targets == [] and PAINTING not in asked:
        return listing
    if folder := _paintings_folder(root, config):
        listing.entries += _paintings(root, folder, classes)
        return listing
    advice = how_to_get("cub-paintings", as_given(root).parent / CATALOGUE["cub-paintings"].folder)
    message = f"CUB-200-Paintings is not beside {as_given(root).name}. {advice} Or set data.paintings."
    if PAINTING in asked:
        raise InputError(message, key="data.targets")
    listing.notes.append(f"There is no target domain: {message}")
    return listing


def _photos(root: Path, classes: dict[int, str]) -> Iterator[Entry]:
    labels = _by_id(root / "image_class_labels.txt", int)
    splits = _by_id(root / "train_test_split.txt", {"1": "train", "0": "test"}.__getitem__)
    boxes = _by_id(root / "bounding_boxes.txt", _box) if (root / "bounding_boxes.txt").exists() else {}
    for image, path in _by_id(root / "images.txt", portable).items():
        if image not in splits or labels.get(image) not in classes:
            raise InputError(
                f"Image {image} of {root / 'images.txt'} lacks its line in train_test_split.txt or "
                "image_class_labels.txt, or its class is not in classes.txt.",
                key="data.root",
            )
        number = labels[image]
        yield Entry(f"images/{path}", PHOTO, classes[number], splits[image], number, box=boxes.get(image))


def _box(text: str) -> Box:
    x, y, width, height = map(float, text.split())
    if not isfinite(x + y + width + height) or min(width, height) < 0:
        raise ValueError(text)
    return x, y, x + width, y + height


def _by_id(path: Path, parse: Callable[[str], T]) -> dict[int, T]:
    values = {}
    for number, line in read_lines(path, "data.root"):
        try:
            identifier, rest = line.split(None, 1)
            values[int(identifier)] = parse(rest)
        except (ValueError, KeyError):
            message = f"{path}, line {number}: '{line[:100]}' is not in CUB's format."
            raise InputError(message, key="data.root") from None
    return values


def _paintings_folder(root: Path, config: DataConfig) -> Path | None:
    if config.paintings is None:
        beside = sorted(
            path for path in as_given(root).parent.glob("*") if class_key(path.name) in _PAINTING_FOLDERS
        )
        return next((path for path in beside if path.is_dir() and any(walk(path))), None)
    if not any(walk(config.paintings)):
        raise InputError(f"{config.paintings} holds no images.", key="data.paintings")
    return config.paintings


def _paintings(root: Path, folder: Path, classes: dict[int, str]) -> Iterator[Entry]:
    # Releases spell some folders differently, and agree on the number in front.
    numbers = {name.partition(".")[0].lstrip("0"): number for number, name in classes.items()}
    # Each machine unpacks an archive in a place of its own, so no relative path leads out of one.
    prefix = portable(os.path.relpath(folder, root) if as_given(root) == root else str(folder.absolute()))
    for path in walk(folder):
        if "/" in path:
            name = path.split("/")[-2]
            number = numbers.get(name.partition(".")[0].lstrip("0"), 0)
            yield Entry(f"{prefix}/{path}", PAINTING, classes.get(number, name), number=number)
