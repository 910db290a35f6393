"""A CSV, TSV, JSON, JSON Lines or Parquet file, a workbook's sheet or a list of images, as columns of text."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.files import IMAGE_SUFFIXES
from widin.data.label_tables.json_records import cell_of, read_records, unnamed
from widin.data.name_clues import split_mentioned
from widin.data.names import some
from widin.data.tables import HEADER_WITHIN, Rows, delimited_rows, header_among, parquet_file, read_lines

KEY = "data.root"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_JSON_COLUMNS = 200
_ENDS_AS_IMAGE = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LISTED = re.compile(rf'"?(.*?(?:{_ENDS_AS_IMAGE})|[^\s,;"]*)"?(?:[\s,;]+(.*))?', re.IGNORECASE)


@dataclass(eq=False)
class Table:
    file: Path
    columns: dict[str, list[str]]
    """By their names as the file spells them."""
    lines: Sequence[int]
    """Each row's number, as a person would look for it."""
    header_line: int | None = None
    sheet: str | None = None
    """Its name, in a workbook with several."""
    class_names: dict[str, str] = field(default_factory=dict)
    """What the file says that its class numbers stand for."""
    unread: list[str] = field(default_factory=list)
    """The keys and columns of the file that are not among `columns`."""

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def shown(self) -> str:
        return f"{as_given(self.file)}" + (f", sheet '{self.sheet}'" if self.sheet else "")

    @property
    def title(self) -> str:
        return self.sheet or self.file.stem

    @property
    def split(self) -> str | None:
        """The one that its name mentions, as `trainLabels.csv` does."""
        return split_mentioned(self.title) or split_mentioned(self.file.stem)

    def place(self, row: int) -> str:
        by_line = self.file.suffix.lower() not in (".json", ".parquet", *WORKBOOK_SUFFIXES)
        return f"{self.shown}, {'line' if by_line else 'row'} {self.lines[row]}"

    def described(self) -> str:
        return f"{self.shown} (columns: {some(self.columns)})"

    def column_called(self, name: str) -> str | None:
        return next((own for own in self.columns if own.casefold() == name.strip().casefold()), None)

    def without_header(self) -> Self:
        """For a file whose first row turns out to be data."""
        columns = {
            unnamed(position): ["" if name == unnamed(position) else name, *cells]
            for position, (name, cells) in enumerate(self.columns.items())
        }
        return replace(self, columns=columns, lines=[self.header_line or 1, *self.lines], header_line=None)


def load_tables(file: Path, likely_names: Collection[str]) -> list[Table]:
    """One, or one for each sheet. `likely_names`, in lower case, help to find the header below a title."""
    suffix = file.suffix.lower()
    if suffix == ".numbers":
        raise InputError(
            f"{as_given(file)} is in a format of Apple's. Export it as CSV or for Excel.", key=KEY
        )
    if suffix in WORKBOOK_SUFFIXES:
        return list(_from_workbook(file, likely_names))
    if suffix == ".parquet":
        return [_from_parquet(file)]
    if suffix in JSON_SUFFIXES:
        return [_from_json(file)]
    return [_from_rows(file, delimited_rows(file, likely_names, KEY))]


def load_list(file: Path) -> Table:
    """A text file with an image on each line, and perhaps its class after it."""
    found = [(number, _LISTED.fullmatch(line[:4096])) for number, line in read_lines(file, KEY)]
    rows = [(number, [parts[1], parts[2] or ""]) for number, parts in found if parts]
    return replace(_from_rows(file, iter([(0, ["", ""]), *rows])), header_line=None)


def _sharing() -> Callable[[str], str]:
    """Gives one object for a cell that repeats, as a label does in half a million rows."""
    return lru_cache(maxsize=1 << 14)(str)


def _from_rows(file: Path, rows: Rows, sheet: str | None = None) -> Table:
    header_line, header = next(rows)
    columns: list[list[str]] = [[] for _ in header]
    lines, shared = array("I"), _sharing()
    for line, cells in rows:
        lines.append(line)
        for column, cell in zip(columns, cells, strict=False):
            column.append(shared(cell))
    named = zip(header, columns, strict=True)
    kept = {name or unnamed(at): cells for at, (name, cells) in enumerate(named) if name or any(cells)}
    return Table(file, kept, lines, header_line, sheet)


def _from_workbook(file: Path, likely_names: Collection[str]) -> Iterator[Table]:
    merges = file.suffix.lower() != ".ods"  # of which the library cannot tell
    try:
        with CalamineWorkbook.from_path(file) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = {
                name: _cells(book.get_sheet_by_name(name, load_merged_cells=merges), merges) for name in names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read the workbook {as_given(file)}: {error}.", key=KEY) from None
    sheets = {name: rows for name, rows in sheets.items() if any(map(any, rows))}
    if not sheets:
        raise InputError(f"{as_given(file)} lists no images.", key=KEY)
    for name, rows in sheets.items():
        header_line, _ = header_among(rows[:HEADER_WITHIN], likely_names, as_given(file), KEY)
        numbered = ((line, row) for line, row in enumerate(rows, 1) if line >= header_line and any(row))
        yield _from_rows(file, numbered, name if len(sheets) > 1 else None)


def _cells(sheet: CalamineSheet, merges: bool) -> list[list[str]]:
    """A workbook holds 7 as 7.0, and a value that is merged down several rows in the first alone."""
    rows = [
        [cell_of(int(value) if isinstance(value, float) and value.is_integer() else value) for value in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _from_json(file: Path) -> Table:
    columns: dict[str, list[str]] = {}
    lines, shared = array("I"), _sharing()
    records, class_names, unread = read_records(file, KEY)
    for line, record in records:
        for name in (name for name in record if name not in columns):
            columns[name] = [""] * len(lines)
        for name, cells in columns.items():
            cells.append(shared(record.get(name, "")))
        lines.append(line)
        if len(columns) > _MAX_JSON_COLUMNS:
            raise InputError(f"{as_given(file)} has over {_MAX_JSON_COLUMNS} different keys.", key=KEY)
    return Table(file, columns, lines, class_names=class_names, unread=unread)


def _from_parquet(file: Path) -> Table:
    columns, unread, shared = {}, [], _sharing()
    with parquet_file(file, KEY) as stored:
        for name, kind in zip(stored.schema_arrow.names, stored.schema_arrow.types, strict=True):
            if pa.types.is_struct(kind) or kind in (pa.binary(), pa.large_binary()):
                unread.append(name)
                continue
            column = stored.read([name]).column(0)
            cells = (column if pa.types.is_nested(kind) else column.cast("string")).to_pylist()
            columns[name.strip()] = [shared(cell_of(cell)) for cell in cells]
        return Table(file, columns, range(1, stored.metadata.num_rows + 1), unread=unread)
