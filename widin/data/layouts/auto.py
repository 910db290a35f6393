"""The default: a table of labels near the images if there is one, and otherwise class folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.archives import ARCHIVE_SUFFIXES, as_given
from widin.data.config import Columns, DataConfig
from widin.data.files import is_clutter
from widin.data.label_tables.class_folders import tables_outrank, with_tables_beside
from widin.data.label_tables.finder import Images
from widin.data.label_tables.implied import imply_domains, imply_splits
from widin.data.label_tables.reading import listing_from
from widin.data.label_tables.survey import TABLE_SUFFIXES, Survey, survey_tables
from widin.data.layouts import folders, lists, manifest, parquet
from widin.data.listing import Listing, OneClassError
from widin.data.name_clues import split_mentioned, splits_among, unlike_classes
from widin.data.names import some
from widin.data.parquet_images import holds_images
from widin.data.unused import tells

_AS_FOLDERS = set_option("data.layout", "folders")


def read(config: DataConfig) -> Listing:
    root = config.location()
    if root.is_file() and root.suffix.lower() == ".parquet" and holds_images(root):
        return parquet.read(config)
    if root.is_file() or config.images:
        return _from_tables(manifest.tables_at(root, config), config)
    paths, files = folders.contents_of(root, config)
    found = survey_tables([root / path for path in files], Images(root, paths), config)
    try:
        by_folders = _class_folders(root, paths, config)
    except InputError as refusal:
        if config.levels and not config.columns.label:
            raise
        found = found if found.tables else _beside(found, config)
        return _from_tables(found, config) if found.tables else _last_resort(refusal, found, files, config)

    doubtful = unlike_classes({entry.label for entry in by_folders.entries})
    if not found.tables and (doubtful or config.columns != Columns()):
        found = _beside(found, config)
    elif not found.tables and config.ignore != "all":
        found = _beside(found, config, ("split", "splits"))
    if doubtful and not found.tables and not config.levels and (faults := found.damaged()):
        fault = next(iter(faults.values()))
        raise InputError(f"{fault} If the folders are the classes, use {_AS_FOLDERS}.", key=fault.key)
    if not tables_outrank(found, by_folders, doubtful, config):
        return with_tables_beside(by_folders, found, config)
    by_folders.entries.clear()
    listing = _from_tables(found, config)
    listing.notes.insert(1, f"The folders are not the classes. If they are, use {_AS_FOLDERS}.")
    return listing


def _class_folders(root: Path, paths: list[str], config: DataConfig) -> Listing:
    listing = folders.listing_of(root, paths, config)
    classes = sorted({entry.label for entry in listing.entries})
    if not config.levels and splits_among(classes).keys() == set(classes):
        raise InputError(
            f"The folders {some(classes)} are named like splits, and hold no class folders. Put a table of "
            f"labels beside them, or the images in a folder for each class. "
            f"If they are the classes, use {_AS_FOLDERS}.",
            key="data.root",
        )
    if len(classes) < 2:
        message = f"{as_given(root)} has one class, '{classes[0]}', and a classifier needs two."
        raise OneClassError(message, key="data.root")
    return listing


def _beside(found: Survey, config: DataConfig, words: Sequence[str] = ()) -> Survey:
    """Adds the tables one folder up, as for `set/images` and `set/labels.csv`, if they name most images.

    With `words`, only those that have one of them in their names are tried.
    """
    root, paths = as_given(found.images.root), set(found.images.paths)
    near = (path for path in root.parent.glob("*") if not is_clutter(path.name))
    files = sorted(path for path in near if path.name.lower().endswith(TABLE_SUFFIXES))
    files = [file for file in files if not words or tells(file.stem, words)]
    # trainLabels.csv does not label test/1.png, whatever the ids.
    is_test = split_mentioned(root.name) == "test"
    files = [file for file in files if not is_test or split_mentioned(file.stem) == "test"]
    tables = survey_tables(files, found.images, config).tables if paths and files else []
    named = {path for table in tables for path in table.paths} & paths
    return replace(found, tables=tables) if 2 * len(named) > len(paths) else found


def _last_resort(refusal: InputError, found: Survey, files: list[str], config: DataConfig) -> Listing:
    """Neither class folders nor a table of labels."""
    root = found.images.root
    if not found.images.paths and any(
        file.lower().endswith(".parquet") and holds_images(root / file) for file in files
    ):
        return parquet.read(config)
    if refusal.key == "data.root" and lists.are_in(root, config):
        return lists.read(config)
    if refusal.key == "data.root" and (listed := replace(found, tables=found.lists, lists=[])).labelling():
        return _from_tables(listed, config)
    faults = found.damaged() or (found.faults if config.columns != Columns() else {})
    if refusal.key == "data.root" and faults:
        raise next(iter(faults.values()))
    lines = [str(refusal), *found.notes_on_faults()]
    if packed := [path.name for path in root.glob("*") if path.name.lower().endswith(ARCHIVE_SUFFIXES)]:
        lines.append(
            f"It holds {some(sorted(packed))}. Let data.root name the archive or, "
            "if the table of labels lies outside it, let data.images name it."
        )
    raise type(refusal)("\n".join(lines), key=refusal.key)


def _from_tables(found: Survey, config: DataConfig) -> Listing:
    listing = listing_from(found, config)
    labels = {entry.label for entry in listing.entries}
    if splits_among(labels).keys() == labels:
        raise InputError(
            f"The labels in {found.tables[0].described()} are {some(sorted(labels))}, which are "
            "splits. Name another column with --set data.columns.label=COLUMN. "
            f"If they are the classes, use {set_option('data.layout', 'manifest')}.",
            key="data.columns.label",
        )
    imply_splits(listing, found.for_details(config), config)
    imply_domains(listing, found, config)
    labelling = found.labelling()
    first, columns = next(iter(labelling.items()))
    files = some((table.shown for table in labelling), 3)
    origin = f"the column '{columns[0]}'" if len(columns) == 1 else "the one-hot columns"
    listing.notes.insert(0, f"Labels come from {origin} of {files}, and images from '{first.path_column}'.")
    sides = (table for table in found.for_details(config) if table not in labelling)
    if splitting := [table.shown for table in sides if table.split_column or table.split]:
        listing.notes += [] if config.columns.split is False else [f"Splits come from {some(splitting, 3)}."]
    if found.images.were_listed:
        named = {path for table in labelling for path in table.paths}
        if left := [path for path in found.images.paths if path not in named]:
            listing.notes.append(
                f"Images without a row in the table were left out: {len(left)} ({some(left, 3)})."
            )
    return listing
