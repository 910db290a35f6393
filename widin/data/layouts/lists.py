"""A list for each domain and split: lines of `path number`, or iNaturalist's JSON."""

import re
from collections.abc import Iterator
from pathlib import Path

from widin.data.config import DataConfig
from widin.data.files import is_clutter, is_listed_clutter, portable
from widin.data.listing import ONLY_DOMAIN, SPLIT_NAMES, Entry, Listing
from widin.data.names import class_key
from widin.data.tables import read_json, read_lines
from widin.errors import InputError

_USUAL_NAMES = ("{domain}_{split}.txt", "{domain}_{split}_mini.txt", "{split}.txt", "{split}2018.json")
_LINE = re.compile(r'"?(.*[^\s,;"])"?[\s,;]+"?(\d{1,9})"?[\s,;]*')


def read(config: DataConfig) -> Listing:
    root = config.location()
    domains: dict[str, list[Entry]] = {}
    for file, domain, split in _find_lists(root, config):
        pairs = _json_pairs(file) if file.suffix.lower() == ".json" else _text_pairs(file)
        paths = ((portable(path), number) for path, number in pairs)
        entries = [
            Entry(path, domain, "", split, number) for path, number in paths if not is_listed_clutter(path)
        ]
        if not entries and file.suffix.lower() != ".json":
            raise InputError(f"{file} lists no images. Fill it or remove it.", key="data.lists")
        domains.setdefault(domain, []).extend(entries)

    source = next((name for name in domains if class_key(name) == class_key(config.source or name)), "")
    classes = _folder_names(domains.get(source, []))
    keys = {class_key(name) for name in classes.values()}
    for entries in domains.values():
        # Where a target's folders bear the source's names, they outrank its numbers.
        own = _folder_names(entries)
        names = own if any(class_key(name) in keys for name in own.values()) else classes
        for entry in entries:
            entry.label = names.get(entry.number) or str(entry.number)
    entries = [entry for listed in domains.values() for entry in listed]
    return Listing(config.images.absolute() if config.images else root, entries)


def _find_lists(root: Path, config: DataConfig) -> list[tuple[Path, str, str | None]]:
    patterns = (portable(config.lists),) if config.lists else _USUAL_NAMES
    for pattern in patterns:
        if pattern.startswith("/") or pattern == ".":
            raise InputError("Name the lists relative to data.root, as in {split}.txt.", key="data.lists")
        expression = re.escape(pattern)
        for slot, matches in {"domain": "[^/]+", "split": "|".join(SPLIT_NAMES)}.items():
            expression = expression.replace(rf"\{{{slot}\}}", f"(?P<{slot}>{matches})", 1)
            expression = expression.replace(rf"\{{{slot}\}}", f"(?P={slot})")
        found = []
        for file in sorted(root.glob(re.sub(r"(\{domain\}|\{split\})+", "*", pattern))):
            match = re.fullmatch(expression, file.relative_to(root).as_posix(), re.IGNORECASE)
            if match and not is_clutter(file.name):
                parts = match.groupdict()
                domain = parts.get("domain") or config.source or config.dataset or ONLY_DOMAIN
                found.append((file, domain, SPLIT_NAMES.get(parts.get("split", "").lower())))
        if found:
            return found
    raise InputError(
        f"{root} has no lists named {' or '.join(patterns)}. Check data.root, or set data.lists.",
        key="data.lists",
    )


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


def _folder_names(entries: list[Entry]) -> dict[int, str]:
    """Class number -> folder name, if each class has a folder of its own; else nothing."""
    pairs = {(entry.number, entry.path.rpartition("/")[0].rpartition("/")[2]) for entry in entries}
    names = dict(sorted(pairs))
    spellings = {(number, class_key(name)) for number, name in pairs}
    return names if len(spellings) == len(names) == len({key for _, key in spellings if key}) else {}
