"""The splits and domains that a table leaves to the names of files and folders."""

from collections import defaultdict

from widin.data.config import DataConfig
from widin.data.label_tables.columns import Matched
from widin.data.label_tables.survey import Survey
from widin.data.listing import SPLITS, Entry, Listing
from widin.data.name_clues import splits_among
from widin.data.names import class_key, some
from widin.data.unused import refusal


def imply_splits(listing: Listing, tables: list[Matched], config: DataConfig) -> None:
    """A split column outranks the table's name, as in `test.csv`, and that outranks the image's folder."""
    if config.columns.split is False:
        return
    by_folder = _split_folders(listing.entries)
    implied = {entry.path: by_folder[entry.path.rpartition("/")[0]] for entry in listing.entries}
    for table in (table for table in tables if table.split_column):
        implied |= dict.fromkeys(table.paths)
    implied |= splits_by_name(tables, config)
    set_splits(listing, [entry.split or implied[entry.path] for entry in listing.entries])


def set_splits(listing: Listing, splits: list[str | None]) -> None:
    if {None, "train"} & set(splits):  # else this is a test folder given alone, to be trained on
        for entry, split in zip(listing.entries, splits, strict=True):
            entry.split = split


def splits_by_name(tables: list[Matched], config: DataConfig) -> dict[str, str]:
    """Image -> the split in its table's name. Beside a train.csv of all the images, a val.csv names those held out."""
    named = [(table, split) for table in tables if not table.split_column and (split := table.split)]
    named.sort(key=lambda pair: SPLITS.index(pair[1]))
    splits = {path: split for table, split in named for path in table.paths}
    if named and named[0][1] == "train" and "train" not in splits.values():
        files = some((table.shown for table, _ in named), 6)
        fact = f"Every training image is also held out, by one of {files}. Keep the files of one division."
        raise refusal(fact, named[-1][0].file.name, config)
    return splits


def imply_domains(listing: Listing, found: Survey, config: DataConfig) -> None:
    """Where `data.source` names a folder, the folders beside it are the other domains."""
    if any(table.domain_column for table in found.tables):
        return
    folders = {
        folder: folder.split("/") for folder in {entry.path.rpartition("/")[0] for entry in listing.entries}
    }
    if config.first_source is None:
        root = found.images.root
        homes = {table.file.parent for table in found.labelling()}
        names = {part for home in homes if home.is_relative_to(root) for part in home.relative_to(root).parts}
        if len(homes) > 1 and len(others := sorted(names - splits_among(names).keys())) > 1:
            listing.notes.append(
                f"The folders {some(others, 5)} were read as one domain. If each is a domain, set data.source."
            )
        return
    source = class_key(config.first_source)
    levels = {at for names in folders.values() for at, name in enumerate(names) if class_key(name) == source}
    if levels and all(len(names) > min(levels) and names[min(levels)] for names in folders.values()):
        level = min(levels)
        for entry in listing.entries:
            entry.domain = folders[entry.path.rpartition("/")[0]][level]


def _split_folders(entries: list[Entry]) -> dict[str, str | None]:
    """Each folder's split. A folder called `train` that holds only trains is a class."""
    labels = defaultdict(set)
    for entry in entries:
        labels[entry.path.rpartition("/")[0]].add(entry.label)
    inside = {folder: [] if folder.startswith(("/", "..")) else folder.split("/") for folder in labels}
    splits = splits_among({name for names in inside.values() for name in names})

    def split_of(folder: str) -> str | None:
        named = (name for name in inside[folder] if name in splits)
        keys = set(map(class_key, labels[folder]))
        first = next(named, None)
        is_class = first is not None and first == inside[folder][-1] and keys == {class_key(first)}
        return splits[first] if first and not (is_class and inside[folder].count(first) == 1) else None

    return {folder: split_of(folder) for folder in labels}
