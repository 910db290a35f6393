"""From the tables that name some images to a listing of those images."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.label_tables.columns import Matched, check_given
from widin.data.label_tables.labels import labels_of, separator_of
from widin.data.label_tables.survey import Survey
from widin.data.label_tables.table import KEY
from widin.data.listing import ONLY_DOMAIN, Entry, Listing
from widin.data.name_clues import is_subject_column
from widin.data.names import as_lines, class_key, some
from widin.data.split_cells import splits_of
from widin.data.unused import LABEL_WORDS, on_unused_columns, refusal, tells

_ROWS_SHOWN = 10


def listing_from(found: Survey, config: DataConfig) -> Listing:
    """Takes only what the columns say, and nothing from the names of files or folders."""
    check_given(found.tables, config.columns)
    labelling = found.labelling()
    if not labelling:
        raise _no_label_column(found)
    suffixes = {table.file.suffix for table in labelling}
    siblings = [fault for file, fault in found.damaged().items() if file.suffix in suffixes]
    if siblings and not _all_named(found):
        raise siblings[0]  # or a split would be lost to one bad line
    listing = Listing(found.images.root, [])
    listing.entries += _labelled(found, config, listing.notes).values()
    if not listing.entries:
        raise InputError(f"No row of {next(iter(labelling)).described()} has a label.", key=KEY)
    used = found.for_details(config)
    add_details(listing, used, config)
    listing.notes += on_columns(listing, used, labelling, config)
    giving = (
        table
        for table in used
        if table.group_column or table.domain_column or table.split_column or table.split
    )
    serving = {*labelling, *giving}
    unused = [table for table in (*found.tables, *found.lists) if table not in serving]
    for table in unused if config.ignore != "all" else ():
        if tells(table.title, LABEL_WORDS) and len(table.columns) > 1:
            fact = (
                f"{table.described()} is named for labels, and has none in a column like the other tables'."
            )
            raise refusal(fact, table.sheet or table.file.name, config)
    if unused:
        described = some((table.described() for table in unused), 3)
        listing.notes.append(f"These tables name images but give no labels, and were not used: {described}.")
    listing.notes += found.on_the_rest(config)
    return listing


def add_details(listing: Listing, tables: list[Matched], config: DataConfig) -> None:
    """Gives the listing's entries the domains, splits and groups that the tables hold."""
    entries = {entry.path: entry for entry in listing.entries}
    for field in ("domain", "split", "split_group"):
        said: dict[str, str] = {}
        for table in tables:
            if (column := getattr(table, f"{field.removeprefix('split_')}_column")) is None:
                continue
            cells = table.columns[column]
            if field == "split":
                cells = splits_of(cells, config.split_names, table.place)
            for row, path in table.images():
                if path not in entries or (not cells[row] and field != "domain"):
                    continue
                if not cells[row]:
                    message = f"{table.place(row)}: the domain is empty. Fill it in, or remove the row."
                    raise InputError(message, key=KEY)
                first = said.setdefault(path, cells[row])
                if first != cells[row] and class_key(first) != class_key(cells[row]):
                    message = f"{table.place(row)}: {path} is also listed with another {field}. Keep one."
                    raise InputError(message, key=KEY)
                setattr(entries[path], field, first)


def _all_named(found: Survey) -> bool:
    return {path for table in found.tables for path in table.paths}.issuperset(found.images.paths)


def _no_label_column(found: Survey) -> InputError:
    table = max(found.tables, key=lambda table: (bool(table.possible_labels), len(table.rows)))
    return InputError(
        f"{table.described()} names the images in its column '{table.path_column}', but it is not "
        f"clear which column holds the labels. Say so with {table.label_options()}.",
        key="data.columns.label",
    )


def _labelled(found: Survey, config: DataConfig, notes: list[str]) -> dict[str, Entry]:
    domain, literal = config.first_source or ONLY_DOMAIN, set(map(class_key, config.relabel))
    entries: dict[str, Entry] = {}
    several: dict[str, None] = {}
    unlabelled = repeats = 0
    for table, columns in found.labelling().items():
        labels, seen = labels_of(table, columns, literal, config.multi_label), set()
        if config.multi_label and separator_of(set(table.columns[columns[0]])) == ",":
            notes.append(
                f"In {table.described()}, commas were read as separating labels. "
                "If a name holds one, separate by ; instead."
            )
        for row, cell in enumerate(table.columns[table.path_column]):
            if labels[row] and not cell:
                place = table.place(row)
                raise InputError(
                    f"{place}: the {table.path_column} is empty. Fill it in, or remove the row.", key=KEY
                )
        for row, path in table.images():
            if not labels[row]:
                unlabelled += 1
                continue
            label = labels[row][0]
            entry = entries.setdefault(path, Entry(path, domain, label))
            if config.multi_label:
                known = set(map(class_key, entry.labels))
                entry.others += (new := tuple(name for name in labels[row] if class_key(name) not in known))
                repeats += path in seen and not new
            else:
                if len(labels[row]) > 1 or (
                    entry.label != label and class_key(entry.label) != class_key(label)
                ):
                    several[path] = None
                repeats += path in seen
            seen.add(path)
    if several:
        raise _several_labels(found, list(several), literal)
    if unlabelled:
        notes.append(f"Rows with no label were left out: {unlabelled}.")
    if repeats:
        notes.append(f"Rows that repeat another, and count once: {repeats}.")
    return entries


def _several_labels(found: Survey, paths: list[str], literal: set[str]) -> InputError:
    shown = set(paths[:_ROWS_SHOWN])
    rows: dict[str, list[str]] = defaultdict(list)
    matches: dict[str, dict[Path, Matched]] = defaultdict(dict)
    for table, columns in found.labelling().items():
        labels = labels_of(table, columns, literal)
        for row, path in table.images():
            if path in shown and labels[row]:
                rows[path].append(f"{' and '.join(labels[row])} ({table.place(row)})")
                matches[path][as_given(table.file)] = table
    lines = as_lines([f"{path}: {some(places, 4)}" for path, places in rows.items()], len(paths))
    every = set_option("data.multi_label", True)
    fix = f"Keep one label for each, or train for every class that is present with {every}."
    if len(rivals := max(matches.values(), key=len)) > 1:
        images = set_option("data.images", as_given(found.images.root))
        options = (
            f"{set_option(KEY, file)} {images} reads {table.described()}" for file, table in rivals.items()
        )
        fix += " Or choose one table:" + "".join(f"\n  {option}" for option in options)
    return InputError(
        f"{len(paths)} image(s) have several labels, and can have only one:{lines}\n{fix}", key=KEY
    )


def on_columns(
    listing: Listing, tables: list[Matched], labelling: Mapping[Matched, list[str]], config: DataConfig
) -> list[str]:
    """Refuses or notes the columns that have no role. `labelling` has the columns that were read as labels."""
    label_of = {entry.path: entry.label for entry in listing.entries} if tables else {}
    roles = {role for table in tables for role in ("domain", "split") if getattr(table, f"{role}_column")}
    notes, classes = [], set(label_of.values())
    for table in tables:
        names = [name for name in table.others if name not in labelling.get(table, [])]
        counted = {row: label_of[path] for row, path in table.images() if path in label_of} if names else {}
        cells = {name: [table.columns[name][row] for row in counted] for name in names}
        unused = cells | dict.fromkeys(table.unread)
        labels = [] if config.multi_label else [*counted.values()]
        notes += on_unused_columns(table.shown, unused, roles, labels, classes, config) + _on_subjects(table)
    return list(dict.fromkeys(notes))


def _on_subjects(table: Matched) -> list[str]:
    """Offers each column like `patient_id` as the group, if none is given."""
    notes = []
    for name in filter(is_subject_column, [] if table.given.group else table.columns):
        cells = [table.columns[name][row] for row in table.rows]
        if len(set(cells)) < len(cells):
            option = set_option("data.columns.group", name)
            notes.append(f"Several images share one {name}. To keep them in one split, use {option}.")
    return notes
