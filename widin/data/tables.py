"""Text files and tables, as people save them."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from widin.core.errors import InputError

_HEADER_WITHIN = 20


def read_text(path: Path, key: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", key=key) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').", key=key)
    return text


def read_json(path: Path, key: str) -> Any:
    try:
        return json.loads(read_text(path, key))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.", key=key) from None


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


def check_columns(columns: Collection[str], needed: Collection[str], path: Path, key: str) -> list[str]:
    """Refuses a near miss of `domain` or `split`. Returns a note on columns that might stand for one."""
    absent = [name for name in ("domain", "split") if name not in columns]
    unused = [name for name in columns if name and name not in (*needed, "domain", "split")]
    for wanted in absent:
        for name in unused:
            if wanted in name or (name[0] == wanted[0] and get_close_matches(name, [wanted], cutoff=0.8)):
                raise InputError(
                    f"{path} has a column '{name}' and none called '{wanted}'. Rename it to '{wanted}' or, "
                    "if it means something else, to a name unlike that.",
                    key=key,
                )
    if not absent or not unused:
        return []
    return [f"There is no {' or '.join(absent)} column, and these columns are not used: {', '.join(unused)}."]


def read_csv(path: Path, columns: Sequence[str], key: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that has `columns`, with its line number. Cells are stripped."""
    text = read_text(path, key)
    delimiter, header_line, header = _find_header(text, columns, path, key)
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{path} has more than one column called '{twice[0]}'. Keep one.", key=key)
    body = io.StringIO(text.split("\n", header_line)[-1] if text.count("\n") >= header_line else "")
    rows = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put a value that holds '{delimiter}' in double quotes.",
                    key=key,
                )
            if any(cells) and column_names(cells) != header:
                yield line, dict(zip(header, cells + [""] * len(header), strict=False))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        message = f"{path}, line {line}: a double quote is not closed, or text follows it ({error})."
        raise InputError(message, key=key) from None


def _find_header(text: str, columns: Sequence[str], path: Path, key: str) -> tuple[str, int, list[str]]:
    lines = [line[:10_000] for line in text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]]
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            header = column_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if set(columns) <= set(header):
                return delimiter, number, header
    first = next((line.strip() for line in lines if line.strip()), "")
    found = f"It begins: {first[:100]}" if first else "It is empty."
    raise InputError(f"{path} needs a header row with the columns {', '.join(columns)}. {found}", key=key)
