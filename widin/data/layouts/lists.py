"""A list for each domain and split: lines of `path number`, or iNaturalist's JSON."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from widin.core.errors import InputError
from widin.data.config import DataConfig
from widin.data.files import is_clutter, is_listed_clutter, portable
from widin.data.listing import ONLY_DOMAIN, SPLIT_NAMES, Entry, Listing
from widin.data.numbering import label_by_folders
from widin.data.tables import read_json, read_lines

_USUAL_NAMES = ("{domain}_{split}.txt", "{domain}_{split}_mini.txt", "{split}.txt", "{split}2018.json")
_LINE = re.compile(r'"?(.*[^\s,;"])"?[\s,;]+"?(\d{1,9})"?[\s,;]*')


def read(config: DataConfig) -> Listing:
    root = config.location()
    entries: dict[tuple[str, str | None, str], Entry] = {}
    repeats = 0
    for file, domain, split in _find_lists(root, config):
        for path, number in _pairs(file):
            entry = Entry(path, domain, "", split, number)
            first = entries.setdefault((domain, split, path), entry)
            if first.number != number:
                message = f"{file}: {path} is listed as class {first.number} and as {number}. Keep one."
                raise InputError(message, key="data.lists")
            repeats += first is not entry
    listing = Listing(config.images_folder() or root, list(entries.values()))
    if repeats:
        listing.notes.append(f"Lines of the lists that repeat another, and count once: {repeats}.")
    label_by_folders(listing, config)
    return listing


def are_in(root: Path, config: DataConfig) -> bool:
    try:
        return bool(_find_lists(root, config))
    except InputError:
        return False


def _find_lists(root: Path, config: DataConfig) -> list[tuple[Path, str, str | None]]:
    patterns = (portable(config.lists),) if config.lists else _USUAL_NAMES
    for pattern in patterns:
        if pattern.startswith("/") or pattern == "." or "\0" in pattern:
            raise InputError("Name the lists relative to data.root, as in {split}.txt.", key="data.lists")
        expression = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", "[^/]*")
        for slot, matches in {"domain": "[^/]+", "split": "|".join(SPLIT_NAMES)}.items():
            expression = expression.replace(rf"\{{{slot}\}}", f"(?P<{slot}>{matches})", 1)
            expression = expression.replace(rf"\{{{slot}\}}", f"(?P={slot})")
        found = []
        wildcards = "*".join(map(glob.escape, re.split(r"(?:\{domain\}|\{split\}|\*)+", pattern)))
        for name in sorted(glob.glob(wildcards, root_dir=root)):  # noqa: PTH207 - Path.glob raises on odd patterns
            file, match = root / name, re.fullmatch(expression, name, re.IGNORECASE)
            if match and not is_clutter(file.name):
                parts = match.groupdict()
                domain = parts.get("domain") or config.first_source or config.dataset or ONLY_DOMAIN
                found.append((file, domain, SPLIT_NAMES.get(parts.get("split", "").lower())))
        if found:
            return found
    raise InputError(
        f"{root} has no lists named {' or '.join(patterns)}. Check data.root, or set data.lists.",
        key="data.lists",
    )


def _pairs(file: Path) -> list[tuple[str, int]]:
    is_json = file.suffix.lower() == ".json"
    listed = ((portable(path), number) for path, number in (_json_pairs if is_json else _text_pairs)(file))
    pairs = [(path, number) for path, number in listed if not is_listed_clutter(path)]
    if not pairs and not is_json:
        raise InputError(f"{file} lists no images. Fill it or remove it.", key="data.lists")
    return pairs


def _text_pairs(file: Path) -> Iterator[tuple[str, int]]:
    for number, line in read_lines(file, "data.lists"):
        if not line.strip(",;"):
            continue
        if len(line) > 4096 or not (match := _LINE.fullmatch(line)):
            raise InputError(
                f"{file}, line {number}: expected a path and a class number, not '{line[:100]}'. "
                "For a header row or class names, use layout: manifest.",
                key="data.lists",
            )
        yield match[1], int(match[2])


def _json_pairs(file: Path) -> list[tuple[str, int]]:
    document = read_json(file, "data.lists")
    try:
        paths = {image["id"]: str(image["file_name"]) for image in document["images"]}
        # The competition's test list has no annotations.
        return [
            (paths[item["image_id"]], int(item["category_id"])) for item in document.get("annotations", ())
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{file} needs `images` (id, file_name) and `annotations` (image_id, category_id) that agree.",
            key="data.lists",
        ) from None
