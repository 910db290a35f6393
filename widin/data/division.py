"""The split of every row of an index: drawn anew, or taken from a sweep that was divided before."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.config import DataConfig
from widin.data.index import digest_of_columns, with_column
from widin.data.listing import SPLITS
from widin.data.names import class_key
from widin.data.splits import assign_grouped_splits, assign_splits, cut_long_tail

Earlier: TypeAlias = pa.Table | Literal["domains apart"] | None
"""A sweep's stored splits. One that stored none divided each domain without regard to the others."""

Splits = list[str | None]
_DRAWN_FROM = b"drawn_from"


def divide(rows: pa.Table, sources: list[str], config: DataConfig, earlier: Earlier) -> tuple[pa.Table, int]:
    """The sources' rows come first. Stored splits are used if they were drawn from the same rows and settings.

    Gives `path`, `domain`, `digest` and `split`, which is null for an image that is left out, and how many more
    images are held out beside their group or their copy than a new draw would have.
    """
    settings = [sources, config.split_seed, config.val_fraction, config.test_fraction]
    columns = ("domain", "digest", "label", "split", "split_group")
    drawn_from = digest_of_columns(rows, columns, json.dumps(settings)).encode()
    if isinstance(earlier, pa.Table) and (earlier.schema.metadata or {}).get(_DRAWN_FROM) == drawn_from:
        splits = _few_values(earlier["split"])
    elif isinstance(earlier, str):
        parts = (rows.filter(pc.field("domain") == source) for source in sources)
        splits = [
            split for part in parts for split in _of_sources(part, _few_values(part["split_group"]), config)
        ]
        splits += ["test"] * (len(rows) - len(splits))
    else:
        splits, earlier = _drawn(rows, sources, config), None
    leaked = 0 if earlier is None else len(_leaks(rows, splits))
    if leaked:  # Copies in official splits are the data's own, and are counted elsewhere.
        leaked -= len(_leaks(rows, _drawn(rows, sources, config)))
    table = with_column(rows, "split", splits).select(["path", "domain", "digest", "split"])
    return table.replace_schema_metadata({_DRAWN_FROM: drawn_from}), max(0, leaked)


def _drawn(rows: pa.Table, sources: list[str], config: DataConfig) -> Splits:
    own = rows.slice(0, pc.sum(pc.is_in(rows["domain"], pa.array(sources))).as_py())
    splits = _of_sources(own, _groups(own), config) + ["test"] * (len(rows) - len(own))
    for at in _leaks(rows, splits) if config.columns.group else ():
        splits[at] = None
    return splits


def _of_sources(rows: pa.Table, groups: Sequence[str | None], config: DataConfig) -> Splits:
    if config.evaluation_only:
        return ["test"] * len(rows)
    digests, labels = rows["digest"].to_pylist(), rows["label"].to_pylist()
    official, domains = _few_values(rows["split"]), _few_values(rows["domain"])
    if config.columns.group:
        return assign_grouped_splits(digests, labels, official, groups, config, domains)
    return list(assign_splits(digests, labels, official, config, domains))


def _groups(rows: pa.Table) -> list[str | None]:
    """One table's `p7` is another's `P7`, and its `7` another's `7.0`."""
    cells = _few_values(rows["split_group"])
    keys = {cell: cell and class_key(cell) for cell in set(cells)}
    return [keys[cell] for cell in cells]


def _leaks(rows: pa.Table, splits: Splits) -> list[int]:
    """The positions whose file or group is also in an earlier split, of train, val and test."""
    order = pc.index_in(pa.array(splits, pa.string()), pa.array(SPLITS))
    leaks = pa.repeat(False, len(rows))
    for names in (rows["digest"].combine_chunks(), pa.array(_groups(rows), pa.string())):
        for earlier in range(len(SPLITS) - 1):
            seen = pc.is_in(names, names.filter(pc.equal(order, earlier)), skip_nulls=True)
            leaks = pc.or_(leaks, pc.and_(seen, pc.greater(order, earlier)))
    return list(pc.indices_nonzero(leaks).to_pylist())


def _few_values(column: pa.ChunkedArray) -> list[str | None]:
    """As `to_pylist`, with one object for each value."""
    values = column.unique()
    listed = values.to_pylist()
    return [listed[at] for at in pc.index_in(column, values).to_numpy()]


def on_groups(rows: pa.Table, sources: list[str], column: str | None) -> list[str]:
    """`rows` have their splits. Refuses where keeping each group in one costs too many images."""
    if column is None:
        return []
    is_source = pc.field("domain").isin(sources)
    own = rows.filter(is_source)
    groups, splits = Counter(_groups(own)), Counter(_few_values(own["split"]))
    alone = groups.pop(None, 0)
    notes = [f"The source is split by {column}, and has {len(groups)} of them."]
    if alone:
        notes.append(f"Images of the source with no {column}, each split on its own: {alone}.")
    redraw = f"To keep every image and draw new splits, use {set_option('data.columns.split', False)}."
    if splits[None] > splits["train"]:
        raise InputError(
            f"The data's own splits do not keep each {column} in one split: {splits[None]} images share theirs "
            f"with a later split. {redraw}",
            key="data.columns.group",
        )
    if splits[None]:
        notes.append(
            f"Left out {splits[None]} images whose {column} is also in the official val or test split. {redraw}"
        )
    for target in rows.filter(~is_source)["domain"].unique().to_pylist():
        tested = rows.filter(pc.field("domain") == target)["split"]
        shared = f"their {column} or their file is among the source's training or validation images"
        if tested.null_count == len(tested):
            raise InputError(
                f"No image of the target '{target}' can be tested: {shared}. Leave it out of data.targets or, "
                f"if each domain numbers its own, give each {column} a name that no other domain uses.",
                key="data.columns.group",
            )
        if tested.null_count:
            notes.append(f"Left out {tested.null_count} images of the target '{target}': {shared}.")
    return notes


def with_long_tail(rows: pa.Table, ratio: float, seed: int, notes: list[str]) -> pa.Table:
    """One domain's rows, with fewer training images."""
    is_training = pc.equal(rows["split"], "train")
    if not (train := pc.indices_nonzero(is_training).to_pylist()):
        return rows
    digests, labels = (rows[name].filter(is_training).to_pylist() for name in ("digest", "label"))
    cut = cut_long_tail(digests, labels, ratio, seed)
    sizes = Counter(labels[at] for at in cut).values()
    notes.append(
        f"Long tail: training keeps {len(cut)} of {len(train)} images, "
        f"from {max(sizes)} down to {min(sizes)} a class."
    )
    dropped = set(train) - {train[at] for at in cut}
    return rows.filter([position not in dropped for position in range(len(rows))])
