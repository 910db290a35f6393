"""list -> choose -> inspect -> split: from a spec's `data` section to its index."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.division import Earlier, divide, on_groups, with_long_tail
from widin.data.images import PixelRange, digest_within
from widin.data.index import SCHEMA, Index, with_column
from widin.data.inspection import Progress, inspect
from widin.data.labelling import class_table, classes_among, label_numbers, relabel
from widin.data.layouts import listing_in
from widin.data.listing import Box, Entry, Listing, OneClassError
from widin.data.names import as_lines, class_key, prompt_names, some
from widin.data.remarks import on_copies, on_pixel_range, on_unread, remarks
from widin.data.subset import choose_domains, domain_names, for_testing, roles_of

FAULTS_SHOWN = 10


def build_index(
    config: DataConfig, progress: Progress | None = None, cache: Path | None = None, earlier: Earlier = None
) -> Index:
    """Read and check a data set.

    `progress` receives (images checked, images in all). `cache` is a folder in which to remember the
    files already checked.
    """
    listing = listing_in(config.layout, config)
    notes = listing.notes
    sources, targets = roles_of(listing, config)
    domains = _labelled(listing, [*sources, *targets], config)
    classes = class_table([entry for source in sources for entry in domains[source]], config, notes)
    known = set(map(class_key, classes))
    classes += {
        key: name for name in config.further_classes if (key := class_key(name)) not in known
    }.values()
    if config.multi_label and not any(entry.others for source in sources for entry in domains[source]):
        raise InputError(
            "No image of the source has several labels. Separate them by ; in the label column of a table, "
            "or give an image one row for each.",
            key="data.multi_label",
        )
    names = prompt_names(classes, config.class_names, listing.root, notes, listing.names)
    for domain in domains if config.evaluation_only else targets:
        domains[domain] = for_testing(domains[domain])
    table, skipped = _checked_rows(listing, domains, classes, config, progress, cache)

    splits, leaked = divide(table, sources, config, earlier)
    table = table.set_column(SCHEMA.get_field_index("split"), "split", splits["split"])
    notes += on_groups(table, sources, config.columns.group)
    if table["split"].null_count:
        table = table.filter(table["split"].is_valid())
    if config.long_tail is not None:
        parts = (
            with_long_tail(rows, config.long_tail, config.split_seed, notes) for rows in _by_domain(table)
        )
        table = pa.concat_tables(parts)
    if config.max_object_size is not None:
        table = pa.concat_tables(_keep_small_objects(_by_domain(table), config.max_object_size, notes))
    table = _within(config.pixel_range, table)  # after splitting, so that a change of range moves no image
    root, weights = as_given(listing.root or Path("/")), listing.group_weights
    index = Index(table, classes, names, sources, targets, root, notes, skipped, weights, splits, leaked)
    notes += remarks(index)
    _free_memory()
    return index


def build_test_index(
    config: DataConfig, progress: Progress | None = None, cache: Path | None = None
) -> Index:
    """Labelled images to score a model on: each domain's official test split, or else all of it.

    The domains need not share their classes. The first one stands as the index's source.
    """
    try:
        listing = listing_in(config.layout, config)
    except OneClassError:  # The default layout takes that for a mistake, which it is only in training.
        listing = listing_in("folders", config)
    named = config.targets[0] if config.targets else config.source
    any_source = named or min((entry.domain for entry in listing.entries), default=None)
    others = config.targets and config.targets[1:]
    firsts, rest = roles_of(listing, config.model_copy(update={"source": any_source, "targets": others}))
    domains = _labelled(listing, [*firsts, *rest], config)
    for domain, entries in domains.items():
        domains[domain] = for_testing(entries)
        if left_out := len(entries) - len(domains[domain]):
            listing.notes.append(
                f"Only the test split of '{domain}' is scored, and not its {left_out:,} other images."
            )
    tested = [entry for entries in domains.values() for entry in entries]
    classes = sorted(classes_among(tested, config, listing.notes), key=class_key)
    table, skipped = _checked_rows(listing, domains, classes, config, progress, cache)
    table = _within(config.pixel_range, with_column(table, "split", ["test"] * len(table)))
    root = as_given(listing.root or Path("/"))
    return Index(table, classes, classes, firsts, rest, root, listing.notes, skipped)


def domains_of(config: DataConfig) -> list[str]:
    """Every domain that `config` uses, as a source or as a target. It opens no image."""
    listing = listing_in(config.layout, config)
    if config.targets is None:
        config = config.model_copy(update={"source": config.source or min(domain_names(listing).values())})
    sources, targets = roles_of(listing, config)
    return sorted([*sources, *targets])


def _labelled(listing: Listing, names: list[str], config: DataConfig) -> dict[str, list[Entry]]:
    """Each of the named domains -> its entries, under their final labels."""
    domains = choose_domains(listing, names, config)
    relabel(domains, listing, config.relabel)
    listing.entries.clear()  # so that each domain's are freed once its rows are made
    return domains


def _checked_rows(
    listing: Listing,
    domains: dict[str, list[Entry]],
    classes: list[str],
    config: DataConfig,
    progress: Progress | None,
    cache: Path | None,
) -> tuple[pa.Table, int]:
    """A row for each readable image, and how many others there were. It empties `domains`."""
    root, numbers = listing.root or Path("/"), label_numbers(domains, classes, config)
    _free_memory()
    facts, unreadable = inspect(domains, root, cache, progress)
    if unreadable:
        _refuse_or_skip(unreadable, domains, as_given(root), config)
        listing.notes.append(
            f"Skipped {len(unreadable)} unreadable images: {some(unreadable, FAULTS_SHOWN)}."
        )
    brightest = {domain: rows["brightest"].drop_null().to_pylist() for domain, rows in facts.items()}
    listing.notes += on_pixel_range(brightest, config.pixel_range)
    listing.notes += on_unread(
        (entry.path, part)
        for domain, rows in facts.items()
        for entry, part in zip(domains[domain], rows["unread"].to_pylist(), strict=True)
    )
    tables = []
    for domain in list(domains):
        _free_memory()
        columns = _columns(domain, domains.pop(domain), facts.pop(domain), numbers, len(classes), config)
        tables.append(_in_order(columns))
    table = pa.concat_tables(tables)
    listing.notes += [] if config.multi_label else on_copies(table)
    _free_memory()
    return table, len(unreadable)


def _by_domain(table: pa.Table) -> list[pa.Table]:
    return [table.filter(pc.field("domain") == domain) for domain in table["domain"].unique().to_pylist()]


def _free_memory() -> None:
    """Arrow and the C library each keep freed memory for themselves, so the steps' peaks would add up."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _refuse_or_skip(
    unreadable: list[str], readable: dict[str, list[Entry]], root: Path, config: DataConfig
) -> None:
    if empty := [domain for domain, images in readable.items() if not images]:
        raise InputError(
            f"No image of '{empty[0]}' can be read. Do the paths start from {root}? "
            f"Unreadable: {some(unreadable, FAULTS_SHOWN)}.",
            key="data.root",
        )
    if not config.skip_unreadable:
        lines = as_lines(unreadable[:FAULTS_SHOWN], len(unreadable))
        raise InputError(
            f"{len(unreadable)} of the images under {root} cannot be read:{lines}\n"
            "Mend them, or set data.skip_unreadable: true to leave them out.",
            key="data.skip_unreadable",
        )


def _columns(
    domain: str,
    entries: list[Entry],
    facts: pa.Table,
    numbers: dict[str, int],
    classes: int,
    config: DataConfig,
) -> dict[str, pa.Array]:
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
        "zip_encoding": repeat(config.zip_encoding, len(entries)),
    }
    if config.multi_label:
        sets = [{numbers[label] for label in entry.labels} for entry in entries]
        images = Counter(label for labels in sets for label in labels)
        # Splits are drawn class by class. Under its rarest, an image helps that one reach every split.
        columns["label"] = (min(labels, key=lambda label: (images[label], label)) for labels in sets)
        columns["present"] = ([label in labels for label in range(classes)] for labels in sets)
    arrays = {name: pa.array(column, SCHEMA.field(name).type) for name, column in columns.items()}
    return arrays | {"digest": facts["digest"]}


def _in_order(columns: dict[str, pa.Array]) -> pa.Table:
    """By content, so that no renaming changes a batch. Parquet rows stay together, to be read together."""
    keys = ["digest", "label", "split", "path"] if columns["row"].null_count else ["path", "row"]
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in keys])
    return pa.table([columns.pop(name).take(order) for name in SCHEMA.names], schema=SCHEMA)


def _clipped(box: Box, width: int, height: int) -> list[float]:
    return [min(max(edge, 0), limit) for edge, limit in zip(box, (width, height) * 2, strict=True)]


def _within(pixel_range: PixelRange | None, rows: pa.Table) -> pa.Table:
    if pixel_range is None:
        return rows
    digests = [digest_within(pixel_range, digest) for digest in rows["digest"].to_pylist()]
    return with_column(with_column(rows, "digest", digests), "pixel_range", [pixel_range] * len(rows))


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
