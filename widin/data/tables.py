"""Text files and tables, as people save them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.archives import as_given

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20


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
    text = read_text(path, key)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{as_given(path)} is not valid JSON: {error}.", key=key) from None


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


def check_columns(unused: Sequence[str], absent: Sequence[str], path: Path) -> list[str]:
    """Refuses a near miss of an `absent` column, `domain` or `split`. Notes columns that might stand for one."""
    for wanted in absent:
        for name, plain in zip(unused, column_names(unused), strict=True):
            if wanted in plain or (plain[:1] == wanted[0] and get_close_matches(plain, [wanted], cutoff=0.8)):
                key = f"data.columns.{wanted}"
                raise InputError(
                    f"{as_given(path)} has a column '{name}' and none called '{wanted}'. If it is the {wanted}, use "
                    f"{set_option(key, name)}, and otherwise {set_option(key, False)}.",
                    key=key,
                )
    if not absent or not unused:
        return []
    shown = ", ".join([*unused[:20], *(["..."] if unused[20:] else [])])
    return [f"There is no {' or '.join(absent)} column, and these columns are not used: {shown}."]


def read_csv(path: Path, columns: Sequence[str], key: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that has `columns`, with its line number."""
    text = read_text(path, key)
    delimiter, header_line, header = _find_header(first_lines(text), columns, path, key)
    for line, cells in csv_rows(text, delimiter, header_line, header, path, key):
        yield line, dict(zip(header, cells, strict=False))


def first_lines(text: str) -> list[str]:
    """Those among which the header is."""
    return [line[:100_000] for line in text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]]


def csv_rows(
    text: str, delimiter: str, header_line: int, header: list[str], path: Path, key: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and stripped cells, of which there are at least as many as in the header."""
    if twice := sorted(name for name, count in Counter(header).items() if name and count > 1):
        raise InputError(f"{as_given(path)} has more than one column called '{twice[0]}'. Keep one.", key=key)
    lines = islice(map(itemgetter(0), re.finditer(r".*\n|.+", text)), header_line, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{as_given(path)}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put a value that holds '{delimiter}' in double quotes.",
                    key=key,
                )
            if any(cells) and column_names(cells) != header:
                yield line, cells + [""] * (len(header) - len(cells))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        message = (
            f"{as_given(path)}, line {line}: a double quote is not closed, or text follows it ({error})."
        )
        raise InputError(message, key=key) from None


def _find_header(
    lines: list[str], columns: Sequence[str], path: Path, key: str
) -> tuple[str, int, list[str]]:
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            header = column_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if set(columns) <= set(header):
                return delimiter, number, header
    first = next((line.strip() for line in lines if line.strip()), "")
    found = f"It begins: {first[:100]}" if first else "It is empty."
    raise InputError(
        f"{as_given(path)} needs a header row with the columns {', '.join(columns)}. {found}", key=key
    )
