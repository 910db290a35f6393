"""A CSV, TSV, JSON, JSON Lines or Parquet file, as columns of text."""

import csv
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import pyarrow as pa

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.label_tables.json_records import cell_of, read_records, unnamed
from widin.data.names import some
from widin.data.tables import DELIMITERS, column_names, csv_rows, first_lines, parquet_file, read_text

KEY = "data.root"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAX_JSON_COLUMNS = 200


@dataclass
class Table:
    file: Path
    columns: dict[str, list[str]]
    """By their names as the file spells them."""
    lines: Sequence[int]
    """Each row's number, as a person would look for it."""
    header_line: int | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def shown(self) -> Path:
        return as_given(self.file)

    def place(self, row: int) -> str:
        by_line = self.file.suffix.lower() not in (".json", ".parquet")
        return f"{self.shown}, {'line' if by_line else 'row'} {self.lines[row]}"

    def described(self) -> str:
        return f"{self.shown} (columns: {some(self.columns)})"

    def column_called(self, name: str) -> str | None:
        return next((one for one in self.columns if one.casefold() == name.strip().casefold()), None)

    def without_header(self) -> Self:
        """For a file whose first row turns out to be data."""
        columns = {
            unnamed(position): ["" if name == unnamed(position) else name, *cells]
            for position, (name, cells) in enumerate(self.columns.items())
        }
        return type(self)(self.file, columns, [self.header_line or 1, *self.lines])


def load_table(file: Path, likely_names: Collection[str]) -> Table:
    """`likely_names`, in lower case, help to find the header below a title."""
    suffix = file.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{as_given(file)} is a workbook. Save the sheet as 'CSV UTF-8'.", key=KEY)
    if suffix == ".parquet":
        return _from_parquet(file)
    return _from_json(file) if suffix in JSON_SUFFIXES else _from_csv(file, likely_names)


def _sharing() -> Callable[[str], str]:
    """Gives one object for a cell that repeats, as a label does in half a million rows."""
    return lru_cache(maxsize=1 << 14)(str)


def _from_csv(file: Path, likely_names: Collection[str]) -> Table:
    text = read_text(file, KEY)
    delimiter, header_line, header = _find_header(first_lines(text), likely_names)
    columns: list[list[str]] = [[] for _ in header]
    lines, shared = array("I"), _sharing()
    for line, cells in csv_rows(text, delimiter, header_line, column_names(header), file, KEY):
        lines.append(line)
        for column, cell in zip(columns, cells, strict=False):
            column.append(shared(cell))
    named = zip(header, columns, strict=True)
    kept = {name or unnamed(at): cells for at, (name, cells) in enumerate(named) if name or any(cells)}
    return Table(file, kept, lines, header_line)


def _find_header(lines: list[str], likely_names: Collection[str]) -> tuple[str, int, list[str]]:
    def cut(delimiter: str) -> list[list[str]]:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
        return [[cell.strip() for cell in row] for row in rows]

    def filled(row: Iterable[str]) -> int:
        return sum(map(bool, row))

    readings = {delimiter: cut(delimiter) for delimiter in DELIMITERS}
    delimiter = max(readings, key=lambda one: sum(len(row) > 1 for row in readings[one]))
    rows = readings[delimiter]
    widths = Counter(filled(row) for row in rows if any(row))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)

    def merit(row: list[str]) -> tuple[bool, int, bool]:
        likely = sum(name in likely_names for name in column_names(row))
        return filled(row) >= min(2, usual) or bool(likely), likely, filled(row) + (row[:1] == [""]) >= usual

    header = max(rows, key=merit)  # the first of equals
    return delimiter, rows.index(header) + 1, header


def _from_json(file: Path) -> Table:
    columns: dict[str, list[str]] = {}
    lines, shared = array("I"), _sharing()
    for line, record in read_records(file, KEY):
        for name in (name for name in record if name not in columns):
            columns[name] = [""] * len(lines)
        for name, cells in columns.items():
            cells.append(shared(record.get(name, "")))
        lines.append(line)
        if len(columns) > _MAX_JSON_COLUMNS:
            raise InputError(f"{as_given(file)} has over {_MAX_JSON_COLUMNS} different keys.", key=KEY)
    return Table(file, columns, lines)


def _from_parquet(file: Path) -> Table:
    columns, shared = {}, _sharing()
    with parquet_file(file, KEY) as stored:
        for field in stored.schema_arrow:
            if pa.types.is_struct(field.type) or pa.types.is_binary(field.type):
                continue
            column = stored.read([field.name]).column(0)
            cells = (column if pa.types.is_nested(field.type) else column.cast("string")).to_pylist()
            columns[field.name.strip()] = [shared(cell_of(cell)) for cell in cells]
        return Table(file, columns, range(1, stored.metadata.num_rows + 1))
