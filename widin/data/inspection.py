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
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from widin.data.files import joined
from widin.data.images import UnreadableImageError, checked, opened
from widin.data.listing import Box, Entry
from widin.data.parquet_images import read_embedded

MAX_FILE_BYTES = 1 << 30
_CACHE_VERSION = 2
_CHUNK = 64
# A file written twice within one tick of its file system's clock keeps its times.
_SETTLED_NS = 2_000_000_000


class Facts(NamedTuple):
    digest: str
    width: int
    height: int
    brightest: int | None
    mask_box: Box | None


def inspect(
    entries: Sequence[Entry], root: Path, cache: Path | None, advance: Callable[[int], None]
) -> list[Facts | str]:
    """For each entry of one domain, its facts or the reason that it is unreadable."""
    name = hashlib.sha256(os.fsencode(f"{_CACHE_VERSION}:{root}:{entries[0].domain}")).hexdigest()[:24]
    cache_file = cache / f"{name}.parquet" if cache else None
    known = _load(cache_file) if cache_file else {}

    def look(entry: Entry) -> tuple[bytes | None, Facts | str]:
        try:
            stamp = _stamp(entry, root)
            return stamp, known[stamp] if stamp in known else _examine(entry, root)
        except UnreadableImageError as error:
            return None, error.reason
        except UnicodeEncodeError:
            return None, "its name is not UTF-8; rename it"
        except (FileNotFoundError, ValueError):
            return None, "missing"
        except OSError as error:
            return None, error.strerror or str(error)

    results: list[Facts | str] = []
    seen: dict[bytes, Facts] = {}
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        starts = range(0, len(entries), _CHUNK)
        for chunk in pool.map(
            lambda start: [look(entry) for entry in entries[start : start + _CHUNK]], starts
        ):
            results += (facts for _, facts in chunk)
            seen.update((stamp, facts) for stamp, facts in chunk if stamp and isinstance(facts, Facts))
            advance(len(chunk))
    except BaseException:
        seen = known | seen  # an interrupted first start need not begin again
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        if cache_file and seen.keys() - known.keys():
            _save(cache_file, seen)
    return results


def _stamp(entry: Entry, root: Path) -> bytes | None:
    """Changes whenever the entry's files do. None if that cannot be promised."""
    if entry.content is not None:
        return None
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
        return None
    versions = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    return hashlib.sha256(repr((entry.path, entry.row, entry.mask, versions)).encode()).digest()[:16]


def _examine(entry: Entry, root: Path) -> Facts:
    if entry.content is not None:
        content = entry.content
    elif entry.row is not None:
        content = read_embedded(joined(root, entry.path), entry.row)
    else:
        with open(joined(root, entry.path), "rb") as file:  # noqa: PTH123
            content = file.read()
    width, height, brightest = checked(content)
    box = _mask_box(root, *entry.mask, width, height) if entry.mask else None
    return Facts(hashlib.sha256(content).hexdigest(), width, height, brightest, box)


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
    across, down = width / pixels.shape[1], height / pixels.shape[0]
    return (
        float(columns.min() * across),
        float(rows.min() * down),
        float((columns.max() + 1) * across),
        float((rows.max() + 1) * down),
    )


def _load(file: Path) -> dict[bytes, Facts]:
    try:
        table = pq.read_table(file, page_checksum_verification=True)
        columns = [table[name].to_pylist() for name in Facts._fields]
        return dict(zip(table["stamp"].to_pylist(), map(Facts, *columns), strict=True))
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return {}


def _save(file: Path, seen: dict[bytes, Facts]) -> None:
    columns = {name: [getattr(facts, name) for facts in seen.values()] for name in Facts._fields}
    draft = file.with_suffix(f".{uuid.uuid4().hex}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"stamp": list(seen), **columns}), draft, write_page_checksum=True)
        draft.replace(file)
    except OSError:  # the next start only takes longer
        with suppress(OSError):
            draft.unlink()
