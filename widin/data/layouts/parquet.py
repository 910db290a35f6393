"""Parquet files with the images inside, as on the Hugging Face hub."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from widin.core.errors import InputError, suggest
from widin.data.config import Columns, DataConfig
from widin.data.files import files_in, on_skipped
from widin.data.listing import ONLY_DOMAIN, SPLIT_NAMES, Entry, Listing, splits_in
from widin.data.names import class_key
from widin.data.parquet_images import IMAGE_COLUMNS
from widin.data.split_cells import splits_of
from widin.data.tables import column_names, parquet_file
from widin.data.unused import on_unused_columns

_KEY = "data.root"
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])\d*", re.IGNORECASE)
_SHARD = re.compile(r"(-\d+-of-\d+.*)?\.parquet$", re.IGNORECASE)


def read(config: DataConfig) -> Listing:
    location = config.location()
    root, files = (
        (location, [*files_in(location)]) if location.is_dir() else (location.parent, [location.name])
    )
    paths = [path for path in files if path.lower().endswith(".parquet") or location.is_file()]
    if not paths:
        raise InputError(f"{root} holds no .parquet files.", key=_KEY)
    domains = _domains(paths, config)
    rows = [entry for path in paths for entry in entries_in(root, path, domains[path], config)]
    listing = Listing(root, [entry for entry in rows if entry.label])
    listing.notes += sorted({note for path in paths for note in _column_notes(root / path, config)})
    listing.notes += on_skipped(path for path in files if path not in domains)
    if len(set(domains.values())) > 1:
        listing.domain_advice = "If the folders are not domains, set data.levels: [any]."
    if unlabelled := len(rows) - len(listing.entries):
        listing.notes.append(f"Rows with no label were left out: {unlabelled}.")
    return listing


def _domains(paths: list[str], config: DataConfig) -> dict[str, str]:
    """Each file's domain, for rows that name none. It is empty for a file outside the domains' folders."""
    folders = [[_bare(name) for name in path.split("/")[:-1]] for path in paths]
    telling = [tuple(filter(None, parts)) for parts in folders]
    names = [config.first_source or ONLY_DOMAIN] * len(paths)
    if config.levels:
        if "class" in config.levels:
            raise InputError("In Parquet the class is a column, and no level of folders.", key="data.levels")
        if "domain" in config.levels:
            names = _at_level(folders, config.levels.index("domain"))
    elif len(set(telling)) > 1:
        differs = (len(set(level)) > 1 for level in zip_longest(*telling))
        names = _at_level(telling, list(differs).index(True))
    elif config.first_source:
        # Shards bear all kinds of names, so these are domains only if the source is among them.
        stems = [_bare(_SHARD.sub("", path.rpartition("/")[2])) for path in paths]
        for reading in (stems, [re.sub(r"[-_]\d+$", "", stem) for stem in stems]):
            keys = set(map(class_key, reading))
            if class_key(config.first_source) in keys:
                names = reading if len(keys) > 1 else [config.first_source] * len(paths)
    return dict(zip(paths, names, strict=True))


def _at_level(folders: Sequence[Sequence[str]], level: int) -> list[str]:
    return [parts[level] if level < len(parts) else "" for parts in folders]


def _bare(name: str) -> str:
    """`photo_train` and Hive's `domain=photo` are `photo`, and `train` is nothing."""
    return _SPLIT_WORD.sub("", name.rpartition("=")[2]).strip("-_. ")


def _roles(names: list[str], given: Columns, path: Path) -> dict[str, str]:
    """`label`, `domain`, `split` and `group` -> the file's column, where it has one."""
    spelled = dict(zip(column_names(names), names, strict=True))
    roles = {}
    for role, name in given.model_dump(exclude={"path"}).items():
        if name and str(name).casefold() not in spelled:
            raise InputError(
                f"{path} has no column '{name}'. {suggest(name, names)}", key=f"data.columns.{role}"
            )
        if name or (name is None and role != "group" and role in spelled):
            roles[role] = spelled[(name or role).casefold()]
    if "label" not in roles or not spelled.keys() & IMAGE_COLUMNS:
        raise InputError(
            f"{path} needs the columns image and label. It has {', '.join(names)}. Name the label's with "
            "--set data.columns.label=COLUMN or, for a table of paths, use layout: manifest.",
            key=_KEY,
        )
    return roles


def _column_notes(path: Path, config: DataConfig) -> list[str]:
    with parquet_file(path, _KEY) as file:
        schema = file.schema_arrow
        roles = _roles(schema.names, config.columns, path)

        def cells(name: str) -> list[str] | None:
            kind = schema.field(name).type
            if pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()):
                return None
            return list(file.read([name]).column(0).cast(pa.string()).fill_null("").to_pylist())

        unused = (name for name in schema.names if name not in roles.values())
        columns = {name: cells(name) for name in unused if name.casefold() not in IMAGE_COLUMNS}
        labels = cells(roles["label"]) or []
        return on_unused_columns(path, columns, roles, labels, set(labels), config)


def entries_in(root: Path, path: str, files_domain: str, config: DataConfig) -> Iterator[Entry]:
    """One entry a row. A row with no label gets an empty one."""
    with parquet_file(root / path, _KEY) as file:
        roles = _roles(file.schema_arrow.names, config.columns, root / path)
        table = file.read(list(set(roles.values())))
        columns = {role: _named(table, name) for role, name in roles.items()}
    if "domain" not in columns and not files_domain:
        raise InputError(
            f"{root / path} has no domain column, and its path names no domain as the other files' do. "
            "Move it to its domain's folder or, if there is one domain, set data.levels: [any].",
            key="data.levels",
        )

    def place(row: int) -> str:
        return f"{root / path}, row {row}"

    def cells(role: str, otherwise: str) -> list[str]:
        return [name for name, _ in columns[role]] if role in columns else [otherwise] * len(table)

    files_split = "" if config.columns.split is False else next(reversed(splits_in(path)), "")
    splits = splits_of(cells("split", files_split), config.split_names, place)
    domains, groups = cells("domain", files_domain), cells("group", "")
    for row, (label, number) in enumerate(columns["label"]):
        if not domains[row]:
            raise InputError(f"{place(row)}: the domain is empty.", key=_KEY)
        yield Entry(
            path, domains[row], label, splits[row] or None, number, row=row, split_group=groups[row] or None
        )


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
