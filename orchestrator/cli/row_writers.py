"""The formats that `predict` writes, a batch of rows at a time."""

import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import StorageError
from orchestrator.report.spreadsheet import as_text
from widin.core.errors import InputError

Columns = dict[str, list[Any]]


class Rows:
    altered: tuple[str, str] | None = None
    """The first cell that could not be written as it is, and what was written."""

    def __init__(self, append: Callable[[bytes], None], begun: bool) -> None:
        self._append, self._begun = append, begun

    def write(self, columns: Columns) -> bytes:
        """Gives what it wrote."""
        self._append(content := self._encoded(columns))
        self._begun = True
        return content

    def _encoded(self, columns: Columns) -> bytes:
        raise NotImplementedError

    @staticmethod
    def finish(partial: Path, output: Path) -> None:
        partial.replace(output)


class CsvRows(Rows):
    def _encoded(self, columns: Columns) -> bytes:
        rows = [[*map(self._cell, row)] for row in zip(*columns.values(), strict=True)]
        lines = map(_csv_line, rows if self._begun else [[*columns], *rows])
        return "".join(lines).encode(errors="surrogateescape")  # A file's name need not be UTF-8.

    def _cell(self, value: str | float) -> str:
        if not isinstance(value, str):
            return json.dumps(value) if isinstance(value, bool) else f"{value:.6f}"
        if (cell := as_text(value)) != value:
            self.altered = self.altered or (value, cell)
        return cell


def _csv_line(cells: list[str]) -> str:
    """Early releases of Python 3.11 quote a carriage return only if the lines end in one."""
    csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


class JsonRows(Rows):
    def _encoded(self, columns: Columns) -> bytes:
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode(
            errors="backslashreplace"
        )


class ParquetRows(Rows):
    """Parquet cannot be added to, so until the end each batch is an Arrow stream of its own."""

    def _encoded(self, columns: Columns) -> bytes:
        paths = [os.fsencode(path).decode(errors="backslashreplace") for path in columns["path"]]
        table = pa.table(columns | {"path": paths})
        with pa.ipc.new_stream(content := io.BytesIO(), table.schema) as stream:
            stream.write_table(table)
        return content.getvalue()

    @staticmethod
    def finish(partial: Path, output: Path) -> None:
        def batches() -> Iterator[pa.Table]:
            with pa.OSFile(os.fsencode(partial)) as streams:
                while streams.tell() < streams.size():
                    yield pa.ipc.open_stream(streams).read_all()

        # A column of empty lists has no type of its own.
        schema = pa.unify_schemas([*{batch.schema for batch in batches()}])
        draft = partial.with_suffix(".parquet")
        with draft.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
            for batch in batches():
                writer.write_table(batch.cast(schema))
        draft.replace(output)
        partial.unlink()


FORMATS: dict[str, type[Rows]] = {".csv": CsvRows, ".jsonl": JsonRows, ".parquet": ParquetRows}


def check_output(output: Path | None) -> None:
    if output and output.suffix.lower() not in FORMATS:
        raise InputError(f"--output must name a .csv, .jsonl or .parquet file, not {output}.")


def partial_of(output: Path) -> Path:
    suffix = ".arrows" if output.suffix.lower() == ".parquet" else output.suffix
    return output.with_name(f"{output.stem}.partial{suffix}")


@contextmanager
def rows_to(output: Path | None, kept: int = 0) -> Iterator[Rows]:
    """A file gets its name only when it is whole. It goes on from the first `kept` bytes of its partial file."""
    if output is None:
        yield CsvRows(_print, begun=False)
        return
    partial, kind = partial_of(output), FORMATS[output.suffix.lower()]
    keep_start(partial, kept)
    yield kind(lambda content: append_whole(partial, content), begun=kept > 0)
    with _writing(output):
        kind.finish(partial, output)


def keep_start(file: Path, size: int) -> None:
    with _writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        os.truncate(file, size)


def append_whole(file: Path, content: bytes) -> None:
    with _writing(file):
        size = file.stat().st_size
        try:
            with file.open("ab") as stream:
                stream.write(content)
        except BaseException:
            with suppress(OSError):
                os.truncate(file, size)
            raise


def _print(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {file}: {error.strerror or error}") from error
