"""For tests that test labels never reach a search."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from widin.data import build_index


def with_shuffled_test_labels(*arguments, **options):
    index = build_index(*arguments, **options)
    labels = index.table["label"].to_numpy().copy()
    tested = np.array(index.table["split"].to_pylist()) == "test"
    labels[tested] = np.random.default_rng(0).permutation(labels[tested])
    column = index.table.column_names.index("label")
    return replace(index, table=index.table.set_column(column, "label", pa.array(labels)))
