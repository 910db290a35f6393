"""list -> choose -> inspect -> split: from a spec's `data` section to its index."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.images import PixelRange, digest_within
from widin.data.index import SCHEMA, Index
from widin.data.inspection import inspect
from widin.data.layouts import LAYOUTS
from widin.data.listing import Box, Entry, Listing, OneClassError
from widin.data.names import class_key, prompt_names, some, usual_spellings
from widin.data.remarks import on_pixel_range, on_split_groups, remarks
from widin.data.splits import assign_grouped_splits, assign_splits, cut_long_tail
from widin.data.subset import (
    choose_domains,
    class_table,
    domain_names,
    for_testing,
    label_numbers,
    relabel,
    roles_of,
)

_UNREADABLE_SHOWN = 1000


def build_index(
    config: DataConfig, progress: Callable[[int, int], None] | None = None, cache: Path | None = None
) -> Index:
    """Read and check a data set.

    `progress` receives (images checked, images in all). `cache` is a folder in which to remember the
    files already checked.
    """
    listing = LAYOUTS[config.layout].read(config)
    root, notes = listing.root or Path("/"), listing.notes
    sources, targets = roles_of(listing, config)
    domains = choose_domains(listing, [*sources, *targets], config)
    relabel(domains, listing, config.relabel)
    listing.entries.clear()  # so that each domain's are freed once its rows are made
    classes = class_table([entry for source in sources for entry in domains[source]], listing)
    known = set(map(class_key, classes))
    classes += {
        key: name for name in config.further_classes if (key := class_key(name)) not in known
    }.values()
    if (several := config.multi_label) and not any(entry.others for one in sources for entry in domains[one]):
        raise InputError(
            "No image of the source has several labels. Separate them by ; in the label column of a table, "
            "or give an image one row for each.",
            key="data.multi_label",
        )
    names = prompt_names(classes, config.class_names, listing.root, notes)
    for domain in domains if config.evaluation_only else targets:
        domains[domain] = for_testing(domains[domain])
    numbers = label_numbers(domains, classes, config)
    notes += on_split_groups(domains, sources, config.columns.group)

    _free_memory()
    facts, unreadable = _inspect_all(domains, root, cache, progress)
    if unreadable:
        _refuse_or_skip(unreadable, domains, as_given(root), config)
        notes.append(f"Skipped {len(unreadable)} unreadable images: {some(unreadable)}.")
    brightest = {domain: rows["brightest"].drop_null().to_pylist() for domain, rows in facts.items()}
    notes += on_pixel_range(brightest, config.pixel_range)

    tables = []
    for domain in (*sources, *targets):
        _free_memory()
        columns = _columns(domain, domains.pop(domain), facts.pop(domain), numbers, several and len(classes))
        tables.append(_in_order(columns))
    for at in range(len(tables)):
        _free_memory()
        if at < len(sources):
            tables[at] = _split_source(tables[at], config, notes)
        else:
            tables[at] = _with_column(tables[at], "split", ["test"] * len(tables[at]))
    if config.max_object_size is not None:
        tables = _keep_small_objects(tables, config.max_object_size, notes)
    table = pa.concat_tables(tables)
    if config.pixel_range:  # after splitting, so that a change of range moves no image
        table = _within(config.pixel_range, table)
    index = Index(
        table, classes, names, sources, targets, as_given(root), notes, len(unreadable), listing.group_weights
    )
    notes += remarks(index)
    _free_memory()
    return index


def build_test_index(
    config: DataConfig, progress: Callable[[int, int], None] | None = None, cache: Path | None = None
) -> Index:
    """Labelled images to score a model on: each domain's official test split, or else all of it.

    The domains need not share their classes. The first one stands as the index's source.
    """
    listing = _with_any_number_of_classes(config)
    root, notes = listing.root or Path("/"), listing.notes
    named = config.targets[0] if config.targets else config.source
    any_source = named or min((entry.domain for entry in listing.entries), default=None)
    others = config.targets and config.targets[1:]
    firsts, rest = roles_of(listing, config.model_copy(update={"source": any_source, "targets": others}))
    domains = choose_domains(listing, [*firsts, *rest], config)
    relabel(domains, listing, config.relabel)
    for domain, entries in domains.items():
        domains[domain] = for_testing(entries)
        if left_out := len(entries) - len(domains[domain]):
            notes.append(
                f"Only the test split of '{domain}' is scored, and not its {left_out:,} other images."
            )
    spelling = usual_spellings(
        label for entries in domains.values() for entry in entries for label in entry.labels
    )
    classes = sorted(set(spelling.values()), key=class_key)
    numbers = label_numbers(domains, classes, config)
    facts, unreadable = _inspect_all(domains, root, cache, progress)
    if unreadable:
        _refuse_or_skip(unreadable, domains, as_given(root), config)
        notes.append(f"Skipped {len(unreadable)} unreadable images: {some(unreadable)}.")
    flags = config.multi_label and len(classes)
    table = pa.concat_tables(
        _in_order(_columns(one, domains[one], facts[one], numbers, flags)) for one in domains
    )
    table = _with_column(table, "split", ["test"] * len(table))
    if config.pixel_range:
        table = _within(config.pixel_range, table)
    return Index(table, classes, classes, firsts, rest, as_given(root), notes, len(unreadable))


def domains_of(config: DataConfig) -> list[str]:
    """Every domain that `config` uses, as a source or as a target. It opens no image."""
    listing = LAYOUTS[config.layout].read(config)
    if config.targets is None:
        config = config.model_copy(update={"source": config.source or min(domain_names(listing).values())})
    sources, targets = roles_of(listing, config)
    return sorted([*sources, *targets])


def _with_any_number_of_classes(config: DataConfig) -> Listing:
    """The default layout takes a single class folder for a mistake, which it is only in training."""
    try:
        return LAYOUTS[config.layout].read(config)
    except OneClassError:
        return LAYOUTS["folders"].read(config)


def _free_memory() -> None:
    """Arrow and the C library each keep freed memory for themselves, so the steps' peaks would add up."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _inspect_all(
    domains: dict[str, list[Entry]],
    root: Path,
    cache: Path | None,
    progress: Callable[[int, int], None] | None,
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
        facts[domain] = rows = inspect(entries, root, cache, advance)
        if rows["fault"].null_count < len(rows):
            faults = rows["fault"].to_pylist()
            for entry, fault in zip(entries, faults, strict=True):
                if fault is not None:
                    name = entry.path.encode(errors="replace").decode()
                    unreadable.append(f"{name}{'' if entry.row is None else f'#{entry.row}'} ({fault})")
            entries[:] = [entry for entry, fault in zip(entries, faults, strict=True) if fault is None]
            facts[domain] = rows.filter(rows["fault"].is_null())
    return facts, unreadable


def _refuse_or_skip(
    unreadable: list[str], readable: dict[str, list[Entry]], root: Path, config: DataConfig
) -> None:
    if empty := [domain for domain, images in readable.items() if not images]:
        raise InputError(
            f"No image of '{empty[0]}' can be read. Do the paths start from {root}? "
            f"Unreadable: {some(unreadable)}.",
            key="data.root",
        )
    if not config.skip_unreadable:
        lines = "".join(f"\n  {line}" for line in unreadable[:_UNREADABLE_SHOWN])
        if len(unreadable) > _UNREADABLE_SHOWN:
            lines += f"\n  and {len(unreadable) - _UNREADABLE_SHOWN} more"
        raise InputError(
            f"{len(unreadable)} of the images under {root} cannot be read:{lines}\n"
            "Mend them, or set data.skip_unreadable: true to leave them out.",
            key="data.skip_unreadable",
        )


def _columns(
    domain: str, entries: list[Entry], facts: pa.Table, numbers: dict[str, int], flags: int
) -> dict[str, pa.Array]:
    """`flags` is how many classes `present` has, or 0 where each image has one label."""

    def cells(name: str) -> Iterator[object]:
        return map(attrgetter(name), entries)

    sizes = np.stack([facts["width"].to_numpy(), facts["height"].to_numpy()], axis=1)
    boxes = [
        _clipped(box, *sizes[at].tolist()) if (box := entry.box or mask_box) else None
        for at, (entry, mask_box) in enumerate(zip(entries, facts["mask_box"].to_pylist(), strict=True))
    ]
    columns = {name: cells(name) for name in ("path", "split", "group", "split_group", "row", "content")}
    columns |= {
        "domain": repeat(domain, len(entries)),
        "label": (numbers[entry.label] for entry in entries),
        "box": iter(boxes),
        "object_size": (
            (box[2] - box[0]) * (box[3] - box[1]) / int(sizes[at].prod()) if box else None
            for at, box in enumerate(boxes)
        ),
        "pixel_range": repeat(None, len(entries)),
        "present": repeat(None, len(entries)),
    }
    if flags:
        sets = [{numbers[label] for label in entry.labels} for entry in entries]
        images = Counter(label for one in sets for label in one)
        # Splits are drawn class by class. Under its rarest, an image helps that one reach every split.
        columns["label"] = (min(one, key=lambda label: (images[label], label)) for one in sets)
        columns["present"] = ([label in one for label in range(flags)] for one in sets)
    arrays = {name: pa.array(column, SCHEMA.field(name).type) for name, column in columns.items()}
    return arrays | {"digest": facts["digest"]}


def _in_order(columns: dict[str, pa.Array]) -> pa.Table:
    """By content, so that no renaming changes a batch. Parquet rows stay together, to be read together."""
    keys = ["digest", "label", "split", "path"] if columns["row"].null_count else ["path", "row"]
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in keys])
    return pa.table([columns.pop(name).take(order) for name in SCHEMA.names], schema=SCHEMA)


def _clipped(box: Box, width: int, height: int) -> list[float]:
    return [min(max(edge, 0), limit) for edge, limit in zip(box, (width, height) * 2, strict=True)]


def _with_column(rows: pa.Table, name: str, cells: Sequence[object]) -> pa.Table:
    return rows.set_column(SCHEMA.get_field_index(name), name, pa.array(cells, SCHEMA.field(name).type))


def _within(pixel_range: PixelRange, rows: pa.Table) -> pa.Table:
    digests = [digest_within(pixel_range, digest) for digest in rows["digest"].to_pylist()]
    return _with_column(_with_column(rows, "digest", digests), "pixel_range", [pixel_range] * len(rows))


def _split_source(rows: pa.Table, config: DataConfig, notes: list[str]) -> pa.Table:
    digests, labels = rows["digest"].to_pylist(), rows["label"].to_pylist()
    official = _few_values(rows["split"])
    splits: Sequence[str | None]
    if config.columns.group:
        splits = assign_grouped_splits(digests, labels, official, _few_values(rows["split_group"]), config)
        notes += _on_shared_groups(splits, config.columns.group)
    else:
        splits = assign_splits(digests, labels, official, config)
    rows = _with_column(rows, "split", splits)
    train = [position for position, split in enumerate(splits) if split == "train"]
    if config.long_tail is None or not train:
        return rows.filter(rows["split"].is_valid()) if None in splits else rows
    cut = cut_long_tail(
        [digests[at] for at in train], [labels[at] for at in train], config.long_tail, config.split_seed
    )
    kept = {train[at] for at in cut}
    sizes = Counter(labels[at] for at in kept).values()
    notes.append(
        f"Long tail: training keeps {len(kept)} of {len(train)} images, "
        f"from {max(sizes)} down to {min(sizes)} a class."
    )
    return rows.filter(
        [split in ("val", "test") or position in kept for position, split in enumerate(splits)]
    )


def _few_values(column: pa.ChunkedArray) -> list[str | None]:
    """As `to_pylist`, with one object for each value."""
    values = column.unique()
    listed = values.to_pylist()
    return [listed[at] for at in pc.index_in(column, values).to_numpy()]


def _on_shared_groups(splits: Sequence[str | None], column: str) -> list[str]:
    if not (left_out := splits.count(None)):
        return []
    redraw = f"To keep every image and draw new splits, use {set_option('data.columns.split', False)}."
    if left_out > splits.count("train"):
        raise InputError(
            f"The data's own splits do not keep each {column} in one split: {left_out} images share theirs with "
            f"a later split. {redraw}",
            key="data.columns.group",
        )
    return [f"Left out {left_out} images whose {column} is also in the official val or test split. {redraw}"]


def _keep_small_objects(tables: list[pa.Table], limit: float, notes: list[str]) -> list[pa.Table]:
    key = "data.max_object_size"
    if all(rows["box"].null_count == len(rows) for rows in tables):
        raise InputError("This data has no boxes or masks to measure objects by. Remove the key.", key=key)
    notes.append(f"Validation and test keep only objects that cover at most {limit:g} of their image.")
    kept = []
    for rows in tables:
        domain = rows["domain"][0].as_py()
        if rows["box"].null_count == len(rows):
            notes.append(f"'{domain}' has no boxes, so it keeps objects of every size.")
            kept.append(rows)
            continue
        small = rows.filter((pc.field("split") == "train") | (pc.field("object_size") <= limit))
        if "test" in rows["split"].to_pylist() and "test" not in small["split"].to_pylist():
            raise InputError(f"No test image of '{domain}' has an object that small. Raise it.", key=key)
        kept.append(small)
    return kept
