"""The ways in which people write a table as JSON, each read into flat records."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.listing import SPLIT_NAMES
from widin.data.tables import parse_json, read_json, read_lines

_COLUMN_WISE = {"path", "file", "filename", "file_name", "image", "id"}
_CLASS_LISTS = ("classes", "class_names", "classnames", "label_names", "names", "id2label", "categories")
_MAX_DEPTH = 8


class Records(NamedTuple):
    numbered: Iterator[tuple[int, dict[str, str]]]
    """In JSON Lines, a record's number is its line's."""
    class_names: dict[str, str]
    unread: list[str]


def read_records(file: Path, key: str) -> Records:
    if file.suffix.lower() != ".json":
        return Records(_flat(_lines(file, key)), {}, [])
    document, unread = read_json(file, key), list[str]()
    class_names = _take_class_names(document) if isinstance(document, dict) else {}
    try:
        return Records(_flat(enumerate(_items(document, unread), 1)), class_names, unread)
    except (ValueError, RecursionError):
        raise InputError(
            f"The lists in {as_given(file)} differ in length, or nest too deeply.", key=key
        ) from None


def _take_class_names(document: dict[str, Any]) -> dict[str, str]:
    """Number -> name, from a list or a mapping beside the records. It leaves the document."""
    for key in (key for key in _CLASS_LISTS if key in document):
        match document[key]:
            case [{"id": _, "name": _}, *_] as items if _are_records(items):
                pairs = [(item.get("id"), item.get("name")) for item in items]
            case [str(), *_] as names if len(set(map(str, names))) == len(names):
                pairs = list(enumerate(names))
            case dict(names) if all(number.isdecimal() for number in names):
                pairs = list(names.items())
            case dict(numbers) if all(isinstance(number, int) for number in numbers.values()):
                pairs = [(number, name) for name, number in numbers.items()]
            case _:
                continue
        del document[key]
        return {cell_of(number): cell_of(name) for number, name in pairs}
    return {}


def _flat(numbered: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, dict[str, str]]]:
    for number, item in numbered:
        values: dict[str, list[Any]] = defaultdict(list)
        _gather(_as_record(item), (), values)
        yield number, {name: cell_of(found) for name, found in values.items()}


def unnamed(position: int) -> str:
    """What a column without a name is called."""
    return f"column {position + 1}"


def cell_of(value: Any) -> str:
    """Several values stay a JSON list, by which several labels are known later."""
    if isinstance(value, list):
        cells = list(dict.fromkeys(filter(None, map(cell_of, value))))
        return json.dumps(cells, ensure_ascii=False) if len(cells) > 1 else "".join(cells)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).strip()


def _lines(file: Path, key: str) -> Iterator[tuple[int, Any]]:
    shown = as_given(file)
    for number, line in read_lines(file, key):
        yield number, parse_json(line, f"{shown}, line {number}", key)


def _as_record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return {unnamed(position): value for position, value in enumerate(item)}
    return item if isinstance(item, dict) else {"value": item}


def _items(document: Any, unread: list[str]) -> list[Any]:
    """`unread` receives the keys that hold more than one value, and that no item has anything of."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    parts = {name: part for name, part in document.items() if isinstance(part, dict | list)}

    def beside(*read: str) -> None:
        unread.extend(name for name, part in parts.items() if part and name not in read)

    if _are_records(document.get("images")) and (joined := _coco(document)):
        beside("images", "annotations")
        return joined
    lists = [name for name, part in parts.items() if _are_records(part)]
    splits = [name for name in parts if name.lower() in SPLIT_NAMES]
    if len(splits) > 1:  # Any of these shapes for each split.
        lists = [name for name, part in parts.items() if name in splits or isinstance(part, list)]
    if len(lists) > 1:
        beside(*lists)
        records = ((name, _as_record(item)) for name in lists for item in _items(parts[name], unread))
        return [{"part" if "key" in record else "key": name, **record} for name, record in records]
    if lists or ("labels" in parts and not document.keys() & _COLUMN_WISE):
        beside(only := lists[0] if lists else "labels")
        return _items(parts[only], unread)
    if document.keys() & _COLUMN_WISE and len(parts) == len(document):
        columns = {
            name: part if isinstance(part, dict) else dict(enumerate(part)) for name, part in parts.items()
        }
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError(columns.keys())
        rows = next(iter(columns.values()))
        return [{name: column.get(row) for name, column in columns.items()} for row in rows]
    # {image: label}, {image: {...}} or {label: [images]}
    return [
        {"key": name, **_as_record(item)}
        for name, value in document.items()
        for item in (value if isinstance(value, list) and value else [value])
    ]


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _coco(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """COCO's images, each with its annotations' categories."""
    try:
        labels = defaultdict(list)
        for annotation in document["annotations"]:
            labels[annotation["image_id"]].append(annotation["category_id"])
        return [{**image, "label": labels[image["id"]]} for image in document["images"]]
    except (KeyError, TypeError):
        return None


def _gather(value: Any, names: tuple[str, ...], into: dict[str, list[Any]], depth: int = 0) -> None:
    """Nested keys become dotted names, as `data.image`. Lists are looked through."""
    if not isinstance(value, dict | list):
        into[".".join(names) or "value"].append(value)
    elif depth < _MAX_DEPTH:
        for name, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            _gather(item, names if name is None else (*names, name.strip()), into, depth + 1)
