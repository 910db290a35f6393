"""The formats that `predict` writes, a batch of rows at a time."""

import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.report.spreadsheet import as_text
from widin.core.errors import InputError

Columns = dict[str, list[Any]]


class Rows:
    altered: tuple[str, str] | None = None
    """The first cell that could not be written as it is, and what was written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, columns: Columns) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class CsvRows(Rows):
    _begun = False

    def write(self, columns: Columns) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not self._begun:
            writer.writerow(columns)
        self._begun = True
        writer.writerows(map(self._cell, row) for row in zip(*columns.values(), strict=True))
        self._file.write(text.getvalue().encode(errors="surrogateescape"))  # A file's name need not be UTF-8.
        self._file.flush()

    def _cell(self, value: str | float) -> str:
        if not isinstance(value, str):
            return json.dumps(value) if isinstance(value, bool) else f"{value:.6f}"
        if (cell := as_text(value)) != value:
            self.altered = self.altered or (value, cell)
        return cell


class JsonRows(Rows):
    def write(self, columns: Columns) -> None:
        for row in zip(*columns.values(), strict=True):
            line = json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False)
            self._file.write(f"{line}\n".encode(errors="backslashreplace"))
        self._file.flush()


class ParquetRows(Rows):
    _writer: pq.ParquetWriter | None = None

    def write(self, columns: Columns) -> None:
        paths = [os.fsencode(path).decode(errors="backslashreplace") for path in columns["path"]]
        table = pa.table(columns | {"path": paths})
        self._writer = self._writer or pq.ParquetWriter(self._file, table.schema)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()


FORMATS: dict[str, Callable[[BinaryIO], Rows]] = {
    ".csv": CsvRows,
    ".jsonl": JsonRows,
    ".parquet": ParquetRows,
}


def check_output(output: Path | None) -> None:
    if output and output.suffix.lower() not in FORMATS:
        raise InputError(f"--output must name a .csv, .jsonl or .parquet file, not {output}.")


@contextmanager
def rows_to(output: Path | None) -> Iterator[Rows]:
    """A file gets its name only when it is whole. Until then, and after a stop, it is NAME.partial.SUFFIX."""
    partial = output and output.with_stem(f"{output.stem}.partial")
    if partial:
        partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("wb") if partial else nullcontext(sys.stdout.buffer) as file:
        rows = FORMATS[output.suffix.lower() if output else ".csv"](file)
        try:
            yield rows
        finally:
            rows.close()
    if partial and output:
        partial.replace(output)
