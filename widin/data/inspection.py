"""Opening every image once: its digest and size, or why it cannot be read."""

import hashlib
import os
import stat
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from widin.data.files import joined
from widin.data.images import UnreadableImageError, checked, opened
from widin.data.listing import Box, Entry
from widin.data.parquet_images import read_embedded

MAX_FILE_BYTES = 1 << 30
_CACHE_VERSION = 4
_CHUNK = 64
# A file written twice within one tick of its file system's clock keeps its times.
_SETTLED_NS = 2_000_000_000

Row = dict[str, Any]
Progress = Callable[[int, int], None]
FACTS = pa.schema(
    {
        "digest": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "brightest": pa.uint8(),
        "unread": pa.string(),
        "mask_box": pa.list_(pa.float64()),
        "stamp": pa.int64(),
        "fault": pa.string(),
    }
)
"""What is known of an image. An unreadable one has only its `fault`, the reason."""


def inspect(
    domains: dict[str, list[Entry]], root: Path, cache: Path | None, progress: Progress | None
) -> tuple[dict[str, pa.Table], list[str]]:
    """The facts of each domain's readable images, which alone stay in `domains`, and the others with reasons."""
    done, total = 0, sum(map(len, domains.values()))

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    facts, unreadable = {}, []
    for domain, entries in domains.items():
        facts[domain] = rows = _facts_of(entries, root, cache, advance)
        if rows["fault"].null_count < len(rows):
            faults = rows["fault"].to_pylist()
            for entry, fault in zip(entries, faults, strict=True):
                if fault is not None:
                    name = entry.path.encode(errors="replace").decode()
                    unreadable.append(f"{name}{'' if entry.row is None else f'#{entry.row}'} ({fault})")
            entries[:] = [entry for entry, fault in zip(entries, faults, strict=True) if fault is None]
            facts[domain] = rows.filter(rows["fault"].is_null())
    return facts, unreadable


def _facts_of(
    entries: Sequence[Entry], root: Path, cache: Path | None, advance: Callable[[int], None]
) -> pa.Table:
    """A row of `FACTS` for each entry of one domain."""
    name = hashlib.sha256(os.fsencode(f"{_CACHE_VERSION}:{root}:{entries[0].domain}")).hexdigest()[:24]
    known = _Known(cache / f"{name}.parquet" if cache else None)

    def look(start: int) -> pa.RecordBatch:
        chunk = entries[start : start + _CHUNK]
        rows = [_or_fault(_stamp, entry, root) for entry in chunk]
        remembered = known.find([row["stamp"] for row in rows if "stamp" in row])
        for entry, row in zip(chunk, rows, strict=True):
            if "fault" not in row:
                row |= remembered.get(row.get("stamp")) or _or_fault(_examine, entry, root)
        return pa.RecordBatch.from_pylist(rows, FACTS)

    joined_batches: list[pa.RecordBatch] = []
    batches: list[pa.RecordBatch] = []
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        for batch in pool.map(look, range(0, len(entries), _CHUNK)):
            batches.append(batch)
            advance(len(batch))
            if len(batches) == _CHUNK:  # small batches are mostly overhead
                joined_batches.append(pa.concat_batches(batches))
                batches.clear()
    finally:
        pool.shutdown(cancel_futures=True)
        facts = pa.Table.from_batches(joined_batches + batches, FACTS)
        known.save(facts, keep_old=len(facts) < len(entries))  # an interrupted start need not begin again
    return facts


def _or_fault(look: Callable[[Entry, Path], Row], entry: Entry, root: Path) -> Row:
    try:
        return look(entry, root)
    except UnreadableImageError as error:
        return {"fault": error.reason.encode(errors="replace").decode()}
    except UnicodeEncodeError:
        return {"fault": "its name is not UTF-8; rename it"}
    except (FileNotFoundError, ValueError):
        return {"fault": "missing"}
    except OSError as error:
        return {"fault": error.strerror or str(error)}


def _stamp(entry: Entry, root: Path) -> Row:
    """A `stamp` that changes whenever the entry's files do, or nothing where that cannot be promised."""
    if entry.content is not None:
        return {}
    entry.path.encode()  # Arrow holds only UTF-8
    status = os.stat(joined(root, entry.path))  # noqa: PTH116 - Path objects would double a warm start
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableImageError(entry.path, "not a file")
    if entry.row is None and status.st_size > MAX_FILE_BYTES:
        raise UnreadableImageError(entry.path, f"over the limit of {MAX_FILE_BYTES:,} bytes")
    statuses = [status]
    if entry.mask:
        try:
            statuses.append(Path(joined(root, entry.mask[0])).stat())
        except FileNotFoundError:
            raise UnreadableImageError(entry.path, f"its mask {entry.mask[0]} is missing") from None
    if time.time_ns() - max(status.st_ctime_ns for status in statuses) < _SETTLED_NS:
        return {}
    versions = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    described = repr((entry.path, entry.row, entry.mask, versions)).encode()
    return {"stamp": int.from_bytes(hashlib.sha256(described).digest()[:8], signed=True)}


def _examine(entry: Entry, root: Path) -> Row:
    if entry.content is not None:
        content = entry.content
    elif entry.row is not None:
        content = read_embedded(joined(root, entry.path), entry.row)
    else:
        with open(joined(root, entry.path), "rb") as file:  # noqa: PTH123
            content = file.read()
    image = checked(content)
    box = _mask_box(root, *entry.mask, image.width, image.height) if entry.mask else None
    return {"digest": hashlib.sha256(content).hexdigest(), "mask_box": box, **image._asdict()}


def _mask_box(root: Path, path: str, wanted: int, width: int, height: int) -> Box | None:
    """The box around the pixels whose id, red + 256 x green, is `wanted`."""
    try:
        with opened(joined(root, path)) as mask:
            pixels = np.asarray(mask.convert("RGB"), dtype=np.int32)
    except UnreadableImageError as error:
        raise UnreadableImageError(path, f"its mask {path}: {error.reason}") from None
    rows, columns = np.nonzero(pixels[..., 0] + 256 * pixels[..., 1] == wanted)
    if not rows.size:
        return None
    corners = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    left, top, right, bottom = (corners * ((width / pixels.shape[1], height / pixels.shape[0]) * 2)).tolist()
    return left, top, right, bottom


class _Known:
    """The cache: the facts of readable files, by their stamps. In Arrow, since objects take thrice the memory."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._facts = file, FACTS.empty_table()
        if file:
            with suppress(OSError, ValueError, pa.ArrowException):
                stored = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
                self._facts = stored.cast(FACTS).combine_chunks()
        stamps = self._facts["stamp"].to_numpy()
        self._order = np.argsort(stamps)
        self._sorted = stamps[self._order]

    def find(self, stamps: list[int]) -> dict[int | None, Row]:
        """Holds each of `stamps` that is known, and perhaps others."""
        if not len(self._facts):
            return {}
        nearest = np.searchsorted(self._sorted, np.array(stamps, np.int64)).clip(max=len(self._facts) - 1)
        return {row["stamp"]: row for row in self._facts.take(self._order[nearest]).to_pylist()}

    def save(self, facts: pa.Table, keep_old: bool) -> None:
        worth_keeping = pc.and_(facts["stamp"].is_valid(), facts["fault"].is_null())
        is_new = pc.invert(pc.is_in(facts["stamp"], self._facts["stamp"]))
        if not self._file or not pc.any(pc.and_(worth_keeping, is_new)).as_py():
            return
        if keep_old:
            facts = pa.concat_tables([self._facts, facts.filter(pc.and_(worth_keeping, is_new))])
        elif not pc.all(worth_keeping).as_py():
            facts = facts.filter(worth_keeping)
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(facts, draft, row_group_size=1 << 16, write_page_checksum=True)
            draft.replace(self._file)
        except OSError:  # the next start only takes longer
            with suppress(OSError):
                draft.unlink()
