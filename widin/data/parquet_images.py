"""Images stored inside Parquet files."""

import threading
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from widin.data.images import UnreadableImageError
from widin.data.tables import column_names

IMAGE_COLUMNS = ("image", "img")
# Threads ask for neighbouring rows at once; without the lock each would read the same row group.
_reading = threading.Lock()


def holds_images(file: Path) -> bool:
    """Or is it a table of paths, or unreadable?"""
    try:
        schema = pq.read_schema(file)
    except (OSError, pa.ArrowException):
        return False
    kinds = (field.type for field in schema if column_names([field.name])[0] in IMAGE_COLUMNS)
    return any(pa.types.is_struct(kind) or kind in (pa.binary(), pa.large_binary()) for kind in kinds)


def read_embedded(path: str, row: int) -> bytes:
    """One image's bytes. Only its row group is read, and the last few groups are kept."""
    try:
        status = Path(path).stat()
        version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        with _reading:
            _, starts = _row_groups(path, version)
            group = bisect_right(starts, row) - 1
            cell = _images(path, version, group)[row - starts[group]].as_py()
    except (OSError, pa.ArrowException) as error:
        raise UnreadableImageError(f"{path}#{row}", str(error)) from None
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(content, bytes):
        raise UnreadableImageError(f"{path}#{row}", "the row holds no image bytes")
    return content


@lru_cache(maxsize=256)
def _row_groups(path: str, version: object) -> tuple[pq.FileMetaData, list[int]]:
    metadata = pq.read_metadata(path)
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return metadata, [0, *accumulate(sizes)]


@lru_cache(maxsize=8)
def _images(path: str, version: object, group: int) -> pa.ChunkedArray:
    with pq.ParquetFile(path, metadata=_row_groups(path, version)[0]) as file:
        names = file.schema_arrow.names
        column = next(name for name in names if column_names([name])[0] in IMAGE_COLUMNS)
        return file.read_row_group(group, columns=[column]).column(0)
