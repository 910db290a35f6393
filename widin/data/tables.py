"""Text files and tables, as people save them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from widin.core.errors import InputError
from widin.data.archives import as_given

_DELIMITERS = ",;\t|"
HEADER_WITHIN = 20

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, as a person would look for it, and its stripped cells."""


def read_text(path: Path, key: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {as_given(path)}: {error.strerror}.", key=key) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(
            f"{as_given(path)} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').", key=key
        )
    return text


def read_json(path: Path, key: str) -> Any:
    return parse_json(read_text(path, key), str(as_given(path)), key)


def parse_json(text: str, place: str, key: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_each_key_once)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON: {error}.", key=key) from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last value of a key, and drop the others."""
    found = dict(pairs)
    if len(found) < len(pairs) and (twice := [name for name, value in pairs if found[name] != value]):
        raise ValueError(f"the key '{twice[0]}' is there twice, with different values")
    return found


def read_lines(path: Path, key: str) -> Iterator[tuple[int, str]]:
    """Each line that says something, stripped, with its number."""
    for number, line in enumerate(read_text(path, key).split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


@contextmanager
def parquet_file(path: Path, key: str) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}", key=key) from None


def column_names(header: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in header]


def read_csv(path: Path, columns: Sequence[str], key: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that has `columns`, with its line number."""
    rows = delimited_rows(path, columns, key)
    header = column_names(next(rows)[1])
    if not set(columns) <= set(header):
        found = f"It begins: {', '.join(header)[:100]}" if any(header) else "It is empty."
        message = f"{as_given(path)} needs a header row with the columns {', '.join(columns)}. {found}"
        raise InputError(message, key=key)
    return ((line, dict(zip(header, cells, strict=False))) for line, cells in rows)


def delimited_rows(path: Path, likely_names: Collection[str], key: str) -> Rows:
    """The header, and then each row, with at least as many cells. `likely_names` are as for `header_among`."""
    text = read_text(path, key)
    opening = [line[:100_000] for line in text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]]

    def cut(delimiter: str) -> list[list[str]]:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in opening)
        return [[cell.strip() for cell in row] for row in rows]

    readings = {delimiter: cut(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(readings, key=lambda mark: sum(len(row) > 1 for row in readings[mark]))
    header_line, header = header_among(readings[delimiter], likely_names, as_given(path), key)
    yield header_line, header
    lines = islice(map(itemgetter(0), re.finditer(r".*\n|.+", text)), header_line, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, plain_header = header_line + 1, column_names(header)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{as_given(path)}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put a value that holds '{delimiter}' in double quotes.",
                    key=key,
                )
            if any(cells) and column_names(cells) != plain_header:
                yield line, cells + [""] * (len(header) - len(cells))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        message = (
            f"{as_given(path)}, line {line}: a double quote is not closed, or text follows it ({error})."
        )
        raise InputError(message, key=key) from None


def header_among(
    rows: list[list[str]], likely_names: Collection[str], shown: object, key: str
) -> tuple[int, list[str]]:
    """The header's number and cells. `likely_names`, in lower case, help to find it below a title."""
    widths = Counter(sum(map(bool, row)) for row in rows if any(row))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)

    def merit(row: list[str]) -> tuple[bool, int, bool]:
        filled, likely = sum(map(bool, row)), sum(name in likely_names for name in column_names(row))
        return filled >= min(2, usual) or bool(likely), likely, filled + (row[:1] == [""]) >= usual

    header = max(rows, key=merit)  # the first of equals
    if twice := sorted(name for name, count in Counter(column_names(header)).items() if name and count > 1):
        raise InputError(f"{shown} has more than one column called '{twice[0]}'. Keep one.", key=key)
    return rows.index(header) + 1, header
