"""Which batches a stopped `predict` has written, so that the same command goes on after them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from orchestrator.cli.row_writers import append_whole, keep_start, partial_of
from widin.core.hashing import digest_of


class Batch(BaseModel):
    key: str
    """Of the work, and of the files as they were."""
    size: int
    digest: str
    """Of its rows in the partial file."""
    answered: int
    sure: int
    skipped: int


class Journal:
    """A line for each batch, written after its rows. Rows that go to standard output have none."""

    def __init__(self, output: Path | None, work: str) -> None:
        """`work` is a digest of all that decides the rows, other than the images."""
        self._output, self._work = output, work
        self._file = output and output.with_name(f".{output.name}.journal")
        self._size = 0
        self.batches: list[Batch] = []

    def key_of(self, files: Sequence[Path]) -> str:
        return digest_of(self._work, [(str(file), _version(file)) for file in files])

    def resume(self, batches: Iterable[Sequence[Path]]) -> None:
        """Keeps the first batches, as far as their images and their rows are unchanged. It writes nothing."""
        if self._output is None or self._file is None:
            return
        partial = partial_of(self._output)
        with suppress(OSError, ValidationError), self._file.open("rb") as lines, partial.open("rb") as rows:
            for line, files in zip(lines, batches, strict=False):
                batch = Batch.model_validate_json(line)
                found = self.key_of(files), hashlib.sha256(rows.read(batch.size)).hexdigest()
                if found != (batch.key, batch.digest) or not line.endswith(b"\n"):
                    return
                self.batches.append(batch)
                self._size += len(line)

    def add(self, key: str, rows: bytes, answered: int, sure: int, skipped: int) -> None:
        digest = hashlib.sha256(rows).hexdigest()
        batch = Batch(key=key, size=len(rows), digest=digest, answered=answered, sure=sure, skipped=skipped)
        if self._file:
            keep_start(self._file, self._size)
            append_whole(self._file, line := f"{batch.model_dump_json()}\n".encode())
            self._size += len(line)
        self.batches.append(batch)

    def total(self, *counts: str) -> int:
        return sum(getattr(batch, count) for batch in self.batches for count in counts)

    def remove(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)


def _version(file: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
