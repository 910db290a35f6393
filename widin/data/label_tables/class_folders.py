"""Where there are both tables and what may be class folders: which gives the labels, and what to say of the other."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.label_tables.columns import Roles, check_given
from widin.data.label_tables.labels import labels_of
from widin.data.label_tables.reading import add_details, on_subjects
from widin.data.label_tables.survey import Survey
from widin.data.listing import Listing
from widin.data.name_clues import is_subject_column, splits_among, words_of
from widin.data.names import class_key, some
from widin.data.settings import Columns, DataSettings

_LABEL_FILE_WORDS = {"label", "labels", "classes", "truth", "groundtruth"}
# The share of images on which a table must match the folders, for both to be the same classes.
_AGREEING = 0.8


def tables_outrank(found: Survey, by_folders: Listing, doubtful: bool, config: DataSettings) -> bool:
    """`doubtful` says that the folders' names do not look like classes."""
    if not found.tables or config.columns.label or config.levels or config.imagenet_numbers:
        return bool(found.tables and config.columns.label)
    folder_of = {entry.path: entry.label for entry in by_folders.entries}
    labelling = found.labelling()
    pairs = Counter(pair for one, columns in labelling for pair in _pairs(one, columns, folder_of))
    classes = set(map(class_key, set(folder_of.values())))
    if 2 * sum(count for (_, label), count in pairs.items() if class_key(label) in classes) > pairs.total():
        return False  # the table has the folders' own classes, though perhaps not for every image
    if doubtful or any(_names_subjects(one, folder_of) for one in found.tables):
        return bool(labelling) or any(one.possible_labels for one in found.tables)
    says_so = any(
        one.named_label or _LABEL_FILE_WORDS & set(words_of(one.match.table.file.stem))
        for one, _ in labelling
    )
    return says_so and 2 * pairs.total() > len(folder_of) and not _are_renamed(pairs)


def _pairs(one: Roles, columns: list[str], folder_of: dict[str, str]) -> Iterator[tuple[str, str]]:
    """(class by folder, class by table) for each image that has both."""
    labels = labels_of(one.match.table, columns, ())
    for row, path in zip(one.match.rows, one.match.paths, strict=True):
        if path in folder_of and labels[row]:
            yield folder_of[path], labels[row][0]


def _names_subjects(one: Roles, folder_of: dict[str, str]) -> bool:
    """Does a column such as `slide_id` hold the folders' names?"""
    for name in filter(is_subject_column, one.match.table.columns):
        pairs = Counter(_pairs(one, [name], folder_of))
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


def with_tables_noted(listing: Listing, found: Survey, config: DataSettings) -> Listing:
    """The folders are the classes. Each table is named, and serves only for the columns that the spec asks for."""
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
        for entry in listing.entries if config.columns.split is False else ():
            entry.split = None
        add_details(listing, found.tables, config)
    folder_of = {entry.path: entry.label for entry in listing.entries} if found.tables else {}
    remarks = defaultdict(list)
    for one in found.tables:
        remark = _compared(one, folder_of)
        if config.columns == Columns() and (unused := [name for name in (one.split, one.domain) if name]):
            remark += f", and its {' and '.join(unused)} went unused"
        remarks[remark, one.label_options()].append(one.match.table.described())
    for (remark, options), tables in list(remarks.items())[:5]:
        subject = some(tables, 3) if len(tables) == 1 else f"Each of {some(tables, 3)}"
        listing.notes.append(
            f"The folders are the classes. {subject} {remark}. To read it instead, use {options}."
        )
    listing.notes += dict.fromkeys(note for one in found.tables for note in on_subjects(one))
    listing.notes += found.notes_on_faults()
    return listing


def _compared(one: Roles, folder_of: dict[str, str]) -> str:
    if not (columns := one.named_label or one.guessed_label):
        return "also names the images"
    pairs = Counter(_pairs(one, columns, folder_of))
    same_words = any(class_key(folder) == class_key(label) for folder, label in pairs)
    if not same_words and pairs and _are_renamed(pairs) and len(pairs) == len(_usual_labels(pairs)):
        return "gives them other names"
    differing = sum(
        count for (folder, label), count in pairs.items() if class_key(folder) != class_key(label)
    )
    return f"disagrees with them on {differing} image(s)" if differing else "agrees with them"
