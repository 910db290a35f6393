"""The ways in which people write a table as JSON, each read into flat records."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.tables import read_json, read_lines

_COLUMN_WISE = {"path", "file", "filename", "file_name", "image", "id"}
_MAX_DEPTH = 8


def read_records(file: Path, key: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each record with its number, which in JSON Lines is its line's."""
    numbered = (
        enumerate(_items(read_json(file, key)), 1) if file.suffix.lower() == ".json" else _lines(file, key)
    )
    for number, item in numbered:
        if isinstance(item, list):
            item = {unnamed(position): value for position, value in enumerate(item)}
        values: dict[str, list[Any]] = defaultdict(list)
        _gather(item, (), values)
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
    for number, line in read_lines(file, key):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{as_given(file)}, line {number} is not valid JSON: {error}.", key=key
            ) from None


def _items(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if _are_records(document.get("images")) and (joined := _coco(document)):
        return joined
    if lists := {name: items for name, items in document.items() if _are_records(items)}:
        if len(lists) == 1:
            return list(*lists.values())
        return [{"key": name, **item} for name, items in lists.items() for item in items]
    inner = document.get("labels")
    if isinstance(inner, dict | list) and not document.keys() & _COLUMN_WISE:
        return _items(inner)
    if document.keys() & _COLUMN_WISE and all(isinstance(one, dict | list) for one in document.values()):
        columns = (one.values() if isinstance(one, dict) else one for one in document.values())
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=False)]
    # {image: label}, {image: {...}} or {label: [images]}
    return [
        {"key": name, **(item if isinstance(item, dict) else {"value": item})}
        for name, value in document.items()
        for item in (value if isinstance(value, list) and value else [value])
    ]


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _coco(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """COCO's images, each with the names of its annotations' categories."""
    try:
        names = {one["id"]: one["name"] for one in document.get("categories", ())}
        labels = defaultdict(list)
        for one in document["annotations"]:
            labels[one["image_id"]].append(names.get(one["category_id"], one["category_id"]))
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
