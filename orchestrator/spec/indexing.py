"""A sweep's index. `splits.parquet` keeps its splits, so the rule that draws them is free to change."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from platformdirs import user_cache_path

from orchestrator.errors import StorageError
from orchestrator.storage.records import SweepFolder
from widin.data import DataConfig, Index, build_index

SPLITS = "splits.parquet"


def index_for(
    config: DataConfig, sweep: SweepFolder | None, progress: Callable[[int, int], None] | None
) -> Index:
    build = partial(build_index, config, progress, user_cache_path("widin-orch") / "index")
    record = stored = None
    # A storage that cannot be read is refused further on. Lost splits are drawn again, and checked by the record.
    with suppress(StorageError, pa.ArrowException, OSError):
        if sweep and sweep.has_results():
            record = sweep.record()
            stored = pq.read_table(pa.BufferReader((sweep / SPLITS).read()), page_checksum_verification=True)
    if record and stored is None and (index := build("domains apart")).fingerprints() == record.data:
        return index
    return build(stored)


def store_splits(index: Index, sweep: SweepFolder) -> None:
    file = pa.BufferOutputStream()
    pq.write_table(index.splits, file, compression="zstd", write_page_checksum=True)
    (sweep / SPLITS).write(file.getvalue().to_pybytes())
