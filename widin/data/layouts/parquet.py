"""Parquet files with the images inside, as on the Hugging Face hub."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from widin.data.config import DataConfig
from widin.data.embedded import IMAGE_COLUMNS
from widin.data.files import walk
from widin.data.listing import ONLY_DOMAIN, SPLIT_NAMES, Entry, Listing, split_named
from widin.data.tables import column_names, parquet_file
from widin.errors import InputError

_KEY = "data.root"


def read(config: DataConfig) -> Listing:
    location = config.location()
    root = location if location.is_dir() else location.parent
    paths = list(walk(root, (".parquet",))) if location.is_dir() else [location.name]
    if not paths:
        raise InputError(f"{root} holds no .parquet files.", key=_KEY)
    rows = [entry for path in paths for entry in entries_in(root, path, config.source or ONLY_DOMAIN)]
    listing = Listing(root, [entry for entry in rows if entry.label])
    if unlabelled := len(rows) - len(listing.entries):
        listing.notes.append(f"Rows with no label were left out: {unlabelled}.")
    return listing


def entries_in(root: Path, path: str, only_domain: str) -> Iterator[Entry]:
    """One entry a row. A row with no label gets an empty one."""
    with parquet_file(root / path, _KEY) as file:
        schema = file.schema_arrow
        spelled = dict(zip(column_names(schema.names), schema.names, strict=True))
        if "label" not in spelled or not spelled.keys() & IMAGE_COLUMNS:
            raise InputError(
                f"{root / path} needs the columns image and label. It has {', '.join(schema.names)}. "
                "For a table of paths, use layout: manifest.",
                key=_KEY,
            )
        table = file.read([spelled[name] for name in ("label", "domain", "split") if name in spelled])
        columns = {
            name: _named(table, spelled[name]) for name in spelled if spelled[name] in table.column_names
        }
    words = reversed(re.split("[^a-z]+", path.lower()))
    files_split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
    for row, (label, number) in enumerate(columns["label"]):
        place = f"{root / path}, row {row}"
        domain = columns["domain"][row][0] if "domain" in columns else only_domain
        if not domain:
            raise InputError(f"{place}: the domain is empty.", key=_KEY)
        split = split_named(columns["split"][row][0], place) if "split" in columns else files_split
        yield Entry(path, domain, label, split, number, row=row)


def _named(table: pa.Table, column: str) -> list[tuple[str, int]]:
    """(name, number) for each cell. The hub stores numbers, and their names in the file's metadata."""
    names = _class_names(table.schema, column)
    if names and pa.types.is_integer(table[column].type):
        numbers = table[column].cast(pa.int64()).fill_null(-1).to_pylist()
        if max(numbers, default=0) >= len(names):
            raise pa.ArrowInvalid(f"{column} {max(numbers)} is not among its {len(names)} names")
        return [(names[number], number) if number >= 0 else ("", 0) for number in numbers]
    cells = [cell.strip() for cell in table[column].cast(pa.string()).fill_null("").to_pylist()]
    return [(cell, int(cell) if cell.isdecimal() else 0) for cell in cells]


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    try:
        described: Any = json.loads((schema.metadata or {})[b"huggingface"])
        return [str(name) for name in described["info"]["features"][column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []
