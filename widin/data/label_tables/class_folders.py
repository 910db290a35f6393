"""Where there are both tables and what may be class folders: which gives the labels, and what to say of the other."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.archives import as_given
from widin.data.config import Columns, DataConfig
from widin.data.label_tables.columns import Matched, check_given
from widin.data.label_tables.implied import set_splits, splits_by_name
from widin.data.label_tables.labels import labels_of
from widin.data.label_tables.reading import add_details, on_columns
from widin.data.label_tables.survey import LIST_SUFFIXES, Survey
from widin.data.listing import Listing
from widin.data.name_clues import is_subject_column, splits_among, words_of
from widin.data.names import class_key, some
from widin.data.unused import refusal

_LABEL_FILE_WORDS = {"label", "labels", "classes", "truth", "groundtruth"}
# The share of images on which a table must match the folders, for both to be the same classes.
_AGREEING = 0.8
_LEAK = ("test", "train")


def tables_outrank(found: Survey, by_folders: Listing, doubtful: bool, config: DataConfig) -> bool:
    """`doubtful` says that the folders' names do not look like classes."""
    if not found.tables or config.columns.label or config.levels or config.imagenet_numbers:
        return bool(found.tables and config.columns.label)
    folder_of = {entry.path: entry.label for entry in by_folders.entries}
    labelling = found.labelling()
    pairs = Counter(pair for table in labelling for pair in _pairs(table, labelling[table], folder_of))
    classes = set(map(class_key, set(folder_of.values())))
    if 2 * sum(count for (_, label), count in pairs.items() if class_key(label) in classes) > pairs.total():
        return False  # the table has the folders' own classes, though perhaps not for every image
    if doubtful or any(_names_subjects(table, folder_of) for table in found.tables):
        return bool(labelling) or any(table.possible_labels for table in found.tables)
    says_so = any(
        table.named_label or _LABEL_FILE_WORDS & set(words_of(table.file.stem)) for table in labelling
    )
    return says_so and 2 * pairs.total() > len(folder_of) and not _are_renamed(pairs)


def _pairs(table: Matched, columns: list[str], folder_of: dict[str, str]) -> Iterator[tuple[str, str]]:
    """(class by folder, class by table) for each image that has both."""
    labels = labels_of(table, columns, ())
    for row, path in table.images():
        if path in folder_of and labels[row]:
            yield folder_of[path], labels[row][0]


def _names_subjects(table: Matched, folder_of: dict[str, str]) -> bool:
    """Does a column such as `slide_id` hold the folders' names?"""
    for name in filter(is_subject_column, table.columns):
        pairs = Counter(_pairs(table, [name], folder_of))
        if pairs and all(folder in (cell, cell.rpartition(".")[0]) for folder, cell in pairs):
            return True
    return False


def _usual_labels(pairs: Counter[tuple[str, str]]) -> dict[str, str]:
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, label), count in pairs.items():
        votes[folder][label] += count
    return {folder: counts.most_common(1)[0][0] for folder, counts in votes.items()}


def _are_renamed(pairs: Counter[tuple[str, str]]) -> bool:
    """Are the table's classes the folders by other names, as 0 and 1 for `cat` and `dog`?"""
    usual = _usual_labels(pairs)
    agreeing = sum(pairs[pair] for pair in usual.items())
    return len(set(usual.values())) == len(usual) and agreeing >= _AGREEING * pairs.total()


def with_tables_beside(listing: Listing, found: Survey, config: DataConfig) -> Listing:
    """The folders are the classes. The tables must not contradict them, and give splits, domains and groups."""
    classes = sorted({entry.label for entry in listing.entries})
    if len(set((like_splits := splits_among(classes)).values())) > 1:
        listing.notes.append(
            f"The folders {some(like_splits)} are named like splits, and were read as classes."
        )
    if config.columns != Columns():
        if not found.tables:
            raise next(iter(found.faults.values()), None) or InputError(
                f"No table in {as_given(found.images.root)} names its images.", key="data.columns"
            )
        check_given(found.tables, config.columns)
    tables = [*found.tables, *found.lists]
    folder_of = {entry.path: entry.label for entry in listing.entries} if tables else {}
    remarks = defaultdict(list)
    for table in tables:
        remarks[_compared(table, folder_of, listing, config)].append(table.described())
    for remark, described in list(remarks.items())[:5]:
        subject = some(described, 3) if len(described) == 1 else f"Each of {some(described, 3)}"
        listing.notes.append(f"The folders are the classes. {subject} {remark}")
    if config.ignore != "all":
        _take_details(listing, tables, config)
    elif config.columns != Columns():
        _take_details(listing, found.tables, config)
    listing.notes += found.on_the_rest(config)
    return listing


def _take_details(listing: Listing, tables: list[Matched], config: DataConfig) -> None:
    splitting = [table for table in tables if _gives_splits(table, config)]
    by_folder = {entry.path: entry.split for entry in listing.entries if entry.split} if splitting else {}
    by_name = splits_by_name(splitting, config)
    drops_splits = config.columns.split is False
    set_splits(
        listing, [None if drops_splits else by_name.get(entry.path, entry.split) for entry in listing.entries]
    )
    add_details(listing, tables, config)
    listing.notes += on_columns(listing, tables, {table: table.likely_label for table in tables}, config)
    if any(table.domain_column for table in tables):
        listing.domain_advice = f"If the column is no domain, use {set_option('data.columns.domain', False)}."
    if not splitting or config.ignore == "all":
        return
    files, named = some((table.shown for table in splitting), 3), splitting[0].file.name
    if moved := [
        entry.path for entry in listing.entries if (by_folder.get(entry.path), entry.split) == _LEAK
    ]:
        raise refusal(f"{files} would train on images in a test folder: {some(moved, 3)}.", named, config)
    listing.notes.append(f"Splits come from {files}.")
    listed = {path for table in tables for path in table.paths}
    given = {(entry.domain, entry.split) for entry in listing.entries if entry.path in listed}
    whole = {domain for domain, split in given if split == "train" and (domain, "test") in given}
    unsplit = {entry.path for entry in listing.entries if entry.domain in whole and not entry.split}
    if left := unsplit - listed:
        listing.entries[:] = [entry for entry in listing.entries if entry.path not in left]
        listing.notes.append(
            f"Images in none of the splits were left out: {len(left)} ({some(sorted(left), 3)})."
        )


def _gives_splits(table: Matched, config: DataConfig) -> bool:
    by_name = table.split and config.ignore != "all" and config.columns.split is not False
    return bool(table.split_column or by_name)


def _compared(table: Matched, folder_of: dict[str, str], listing: Listing, config: DataConfig) -> str:
    """Refuses a table that has the folders' classes, and gives some image another of them."""
    instead = (
        ""
        if table.file.suffix.lower() in LIST_SUFFIXES
        else f" To read it instead, use {table.label_options()}."
    )
    if not (columns := table.likely_label):
        return f"also names the images.{instead}"
    pairs = Counter(_pairs(table, columns, folder_of))
    usual = _usual_labels(pairs)
    same_words = any(class_key(folder) == class_key(label) for folder, label in pairs)
    if same_words:
        usual = {folder: folder for folder in usual}
    elif not (pairs and _are_renamed(pairs)):
        return f"says something else of the images.{instead}"
    differing = sum(
        count for (folder, label), count in pairs.items() if class_key(label) != class_key(usual[folder])
    )
    if differing and config.ignore != "all":
        fact = f"{table.described()} disagrees with the class folders on {differing} image(s).{instead}"
        raise refusal(fact, table.file.name, config)
    if differing or same_words:
        return f"disagrees with them on {differing} image(s).{instead}" if differing else "agrees with them."
    if _gives_splits(table, config) and config.ignore != "all" and all(map(words_of, usual.values())):
        listing.names |= usual
        return "gives them other names, which go into the prompts."
    return f"gives them other names.{instead}"
