"""From the rows' scores to `predictions.parquet`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from orchestrator.compare.rows import Row
from orchestrator.storage.results import PATH, PREDICTIONS
from widin.data import ImageSet
from widin.model.kinds import Kind
from widin.model.scores import Scores


def predictions_of(rows: Mapping[str, Row], tests: Mapping[str, ImageSet], kind: Kind) -> pa.Table:
    """`tests` are by domain."""
    paths = {domain: pa.array(images.paths, pa.string()) for domain, images in tests.items()}
    truths = {domain: kind.truth(images) for domain, images in tests.items()}

    def part(name: str, seed: int, domain: str, scores: Scores) -> pa.Table:
        size = len(scores.classes)
        where = [pa.repeat(name, size), pa.repeat(seed, size), pa.repeat(domain, size), np.arange(size)]
        table = pa.table(where, schema=pa.schema([*PREDICTIONS][: len(where)]))
        for column, values in kind.recorded(scores, truths[domain]).items():
            table = table.append_column(column, pa.array(values))
        return table.append_column(PATH, paths[domain])

    parts = [
        part(name, seed, domain, scores)
        for name, row in rows.items()
        for seed, repeat in enumerate(row.repeats)
        for domain, scores in repeat.scores.items()
    ]
    return pa.concat_tables(parts or [PREDICTIONS.empty_table()])
