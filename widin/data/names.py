"""Matching class names, and wording them for prompts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from widin.core.errors import InputError, suggest
from widin.data.tables import read_csv, read_json, read_lines

T = TypeVar("T")

BLANKS = {"nan", "NaN", "NA", "<NA>", "N/A", "n/a", "#N/A", "null", "NULL"}
"""What pandas, R, Excel and databases write for an empty cell."""
_KEY = "data.class_names"
# pandas writes 1 as 1.0 in a column that has gaps.
_WHOLE_AS_FLOAT = re.compile(r"(-?\d+)\.0+")
NAME_FILES = ("classnames.txt", "categories.json")
_WNID = re.compile(r"n\d{8}")
_SERIAL_NUMBER = re.compile(r"^(\d+\.\s*|n\d{8}[-_])(?=[^\W\d])")
# Separators go only from inside a name, and not from between digits: "-1" is not "1", nor "1-12" "11-2".
_SEPARATOR = re.compile(r"(?<=\D)-(?=.)|(?<=.)-(?=\D)")


def class_key(name: str) -> str:
    """The same for all spellings of a name that differ in case, spaces, hyphens or underscores, and for 1 and 1.0."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    if whole := _WHOLE_AS_FLOAT.fullmatch(folded):
        return whole[1]
    return _SEPARATOR.sub("", re.sub(r"[\s_\u2010-\u2015-]+", "-", folded))


def by_class(named: Mapping[str, T]) -> Callable[[str], T | None]:
    """Looks a name up as it is spelled, since `A` and `a` may be two classes, and else by its key."""
    by_key = {class_key(name): value for name, value in named.items()}
    return lambda name: named[name] if name in named else by_key.get(class_key(name))


def usual_spellings(names: Iterable[str], parted: Collection[str] = ()) -> dict[str, str]:
    """Each spelling -> the commonest spelling with the same key. Those in `parted` stay as they are."""
    counts = Counter(names)
    usual: dict[str, str] = {}
    ranked = sorted(counts, key=lambda name: (bool(_WHOLE_AS_FLOAT.fullmatch(name)), -counts[name], name))
    return {name: name if name in parted else usual.setdefault(class_key(name), name) for name in ranked}


def some(names: Iterable[str], limit: int = 20) -> str:
    """A list for a message."""
    listed = list(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def as_lines(shown: Sequence[str], total: int) -> str:
    """A list for a message, with a line for each of the first of `total` items."""
    rest = [f"and {total - len(shown):,} more"] * (total > len(shown))
    return "".join(f"\n  {line}" for line in (*shown, *rest))


def prompt_names(
    classes: list[str],
    given: Mapping[str, str] | Path | None,
    root: Path | None,
    notes: list[str] | None = None,
    listed: Mapping[str, str] | None = None,
) -> list[str]:
    """The user's names, else those `listed` with the data or in a file in `root`, else ImageNet's, else the labels."""
    own = _overrides(classes, given) if given is not None else {}
    known = _by_key({**(listed or {}), **own})
    if root and not isinstance(given, Path) and (found := _found_in(root, classes)):
        file, names = found
        if notes is not None and (used := names.keys() - known.keys()):
            notes.append(f"Prompts take the names of {len(used)} of the classes from {file}.")
        known = names | known
    if any(_WNID.fullmatch(label) and class_key(label) not in known for label in classes):
        known = imagenet_names() | known
    return [own.get(label, "").strip() or known.get(class_key(label)) or tidied(label) for label in classes]


@cache
def imagenet_wnids() -> list[str]:
    from timm.data.imagenet_info import ImageNetInfo

    return list(ImageNetInfo("imagenet-1k").label_names())


def imagenet_names() -> dict[str, str]:
    """WordNet id -> the name that CLIP's authors chose."""
    from open_clip import IMAGENET_CLASSNAMES

    return dict(zip(imagenet_wnids(), IMAGENET_CLASSNAMES, strict=True))


def tidied(label: str) -> str:
    words = _SERIAL_NUMBER.sub("", unicodedata.normalize("NFC", label)).replace("_", " ").split()
    return " ".join(words) or label


def _by_key(names: Mapping[str, str]) -> dict[str, str]:
    return {class_key(label): name.strip() for label, name in names.items()}


def _found_in(root: Path, classes: list[str]) -> tuple[str, dict[str, str]] | None:
    """The first file in `root` that names some classes, and those names."""
    keys = {class_key(label) for label in classes}
    for file in NAME_FILES:
        with suppress(InputError):  # nobody asked for it, so it may serve another program
            names = _by_key(_read_names(root / file, keys)) if (root / file).is_file() else {}
            if names := {key: name for key, name in names.items() if key in keys}:
                return file, names
    return None


def _overrides(classes: list[str], given: Mapping[str, str] | Path) -> Mapping[str, str]:
    keys = {class_key(label) for label in classes}
    if isinstance(given, Path):  # a file may serve a larger set
        names = _read_names(given, keys)
        if not keys & _by_key(names).keys():
            raise InputError(f"{given} names none of the classes, which are {some(classes)}.", key=_KEY)
        return names
    for label, name in given.items():
        if class_key(label) not in keys:
            raise InputError(f"The source has no class '{label}'. {suggest(label, classes)}", key=_KEY)
        if not name.strip():
            raise InputError(f"The name for '{label}' is empty.", key=_KEY)
    return given


def _read_names(path: Path, keys: set[str]) -> dict[str, str]:
    if path.suffix.lower() == ".csv":
        return {row["label"]: row["name"] for _, row in read_csv(path, ("label", "name"), _KEY)}
    if path.suffix.lower() == ".json":
        return _json_names(path)
    return _text_names(path, keys)


def _text_names(path: Path, keys: set[str]) -> dict[str, str]:
    lines = [line for _, line in read_lines(path, _KEY)]
    parts = (line.split("\t" if "\t" in line else None, 1) for line in lines)
    pairs = [pair for pair in parts if len(pair) == 2]
    # In a plain list of names, "baseball bat" would call the class baseball a bat.
    if 2 * len(pairs) < len(lines) or any("\t" not in line and class_key(line) in keys for line in lines):
        raise InputError(f"{path} has names alone. Each line needs a label and then its name.", key=_KEY)
    return dict(pairs)


def _json_names(path: Path) -> dict[str, str]:
    match read_json(path, _KEY):
        case dict(names) if all(isinstance(name, str) for name in names.values()):
            return names
        case list(names) if all(isinstance(name, str) for name in names):
            return {str(number): name for number, name in enumerate(names)}
        case list(items) if all(isinstance(item, dict) and {"id", "name"} <= item.keys() for item in items):
            return {str(item["id"]): str(item["name"]) for item in items}
    raise InputError(f'{path} should map labels to names, as in {{"n01440764": "tench"}}.', key=_KEY)
