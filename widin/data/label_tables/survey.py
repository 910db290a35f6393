"""The tables near some images: those that name the images, and why the others are of no use."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.config import Columns, DataConfig
from widin.data.files import IMAGE_SUFFIXES, PAPERWORK, on_skipped
from widin.data.label_tables.columns import LABEL_NAMES, PATH_NAMES, Matched
from widin.data.label_tables.finder import Images
from widin.data.label_tables.matching import Matcher, NoMatchError
from widin.data.label_tables.table import JSON_SUFFIXES, KEY, WORKBOOK_SUFFIXES, Table, load_list, load_tables
from widin.data.names import NAME_FILES
from widin.data.parquet_images import holds_images
from widin.data.unused import COUNTING_WORDS, TELLING_WORDS, refusal, tells

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *WORKBOOK_SUFFIXES, *JSON_SUFFIXES)
LIST_SUFFIXES = (".txt", ".lst", ".list")
_UNREAD_SUFFIXES = (".mat", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".yaml", ".yml", ".numbers", ".xlsb")
MAX_UNASKED_BYTES = 100 << 20
# More in one folder are notes on single images, as annotation tools write them.
_MOST_IN_A_FOLDER = 50


@dataclass
class Survey:
    images: Images
    tables: list[Matched] = field(default_factory=list)
    faults: dict[Path, InputError] = field(default_factory=dict)
    """Why each other table cannot be used."""
    lists: list[Matched] = field(default_factory=list)
    """Text files and side tables that name images. They give no labels where anything else does."""
    others: list[Path] = field(default_factory=list)
    """The files that are neither tables nor images."""

    def for_details(self, config: DataConfig) -> list[Matched]:
        """The tables and lists that may give splits, domains and groups."""
        if config.ignore != "all":
            return [*self.tables, *self.lists]
        labelling = self.labelling()
        return [table for table in self.tables if table in labelling or table.group_column]

    def labelling(self) -> dict[Matched, list[str]]:
        """The tables that give labels, each with its label's columns."""
        if named := {table: table.named_label for table in self.tables if table.named_label}:
            return named
        # Beside a train.csv with `id,site,grade`, the `site` of a test.csv with `id,site` is no label.
        open_questions = {frozenset(table.columns) for table in self.tables if not table.guessed_label}
        guesses = {
            tuple(table.columns): table.guessed_label
            for table in self.tables
            if table.guessed_label and not any(table.columns.keys() < more for more in open_questions)
        }
        # A small split cannot show that its values repeat, so tables of one shape share a guess.
        return {table: guess for table in self.tables if (guess := guesses.get(tuple(table.columns)))}

    def damaged(self) -> dict[Path, InputError]:
        """The faults of tables that may well be about these images."""
        return {file: fault for file, fault in self.faults.items() if not isinstance(fault, NoMatchError)}

    def notes_on_faults(self) -> list[str]:
        notes = [f"A table was not used. {fault}" for fault in self.faults.values()]
        return notes if len(notes) <= 5 else [*notes[:4], f"{len(notes) - 4} more tables were not used."]

    def on_the_rest(self, config: DataConfig) -> list[str]:
        """Notes on the files that were not read. One whose name says that it matters is refused."""
        if config.ignore != "all":
            for file, fault in self.damaged().items():
                if tells(file.stem, TELLING_WORDS):
                    raise refusal(str(fault), file.name, config)
            labelling = self.labelling()
            for table in (table for table in (*self.tables, *self.lists) if table not in labelling):
                if tells(table.title, COUNTING_WORDS) and not table.split:
                    fact = f"{table.shown} names images, and may say which count. Remove those that do not."
                    raise refusal(fact, table.sheet or table.file.name, config)
            for file in (*self.others, *self.faults):
                if is_table_or_list(file) and _is_telling(file) and tells(file.stem, ("split", "splits")):
                    fact = f"{as_given(file)} is named for splits, and names none of the images in a way that is read."
                    raise refusal(f"{fact} Give them as a table, or set data.layout.", file.name, config)
                if file.suffix.lower() in _UNREAD_SUFFIXES and _is_telling(file):
                    fact = f"{as_given(file)} may hold labels or splits, and is not read. Save it as a CSV table."
                    raise refusal(fact, file.name, config)
        return [*self.notes_on_faults(), *on_skipped(file.name for file in self.others)]


def survey_tables(files: Sequence[Path], images: Images, config: DataConfig, asked: bool = False) -> Survey:
    """With `asked`, the user named the file, so it is not passed over and its fault is raised."""
    files = [file for file in files if asked or not config.ignores(file.as_posix())]
    opened = files if asked else _worth_opening(files, config)
    known = {*opened, *(images.root / name for name in NAME_FILES)}
    others = [file for file in files if file not in known and as_given(file) != config.class_names]
    found, any_columns = Survey(images, others=others), config.model_copy(update={"columns": Columns()})
    for file in opened:
        if not asked and file.suffix.lower() in LIST_SUFFIXES:
            try:
                found.lists.append(Matcher(load_list(file), images, any_columns).match())
            except InputError:
                found.others += [] if file.name in NAME_FILES else [file]
            continue
        try:
            _add_tables(found, file, config, asked)
        except InputError as fault:
            found.faults[file] = fault.with_traceback(None)  # which would hold the table
    if asked and not found.tables:
        raise next(iter(found.faults.values()), None) or InputError(f"{files[0]} has no sheet left.", key=KEY)
    images.release()
    return found


def _add_tables(found: Survey, file: Path, config: DataConfig, asked: bool) -> None:
    if not asked and file.is_file() and file.stat().st_size > MAX_UNASKED_BYTES:
        message = (
            f"{as_given(file)} is over {MAX_UNASKED_BYTES >> 20} MiB. To read it, let data.root name it."
        )
        raise InputError(message, key=KEY)
    given = (name.casefold() for name in (config.columns.path, config.columns.label) if isinstance(name, str))
    for table in load_tables(file, {*PATH_NAMES, *LABEL_NAMES, "id", "split", "domain", *given}):
        if table.sheet and config.ignores(table.sheet):
            continue
        try:
            found.tables.append(Matcher(table, found.images, config).match())
        except NoMatchError as fault:
            if not asked and _is_other_json(table):
                found.others += [] if file.name in NAME_FILES else [file]
            else:
                found.faults[file / (table.sheet or "")] = fault.with_traceback(None)


def _worth_opening(files: Sequence[Path], config: DataConfig) -> list[Path]:
    files = [file for file in files if is_table_or_list(file)]
    crowds = Counter((file.parent, file.suffix) for file in files)
    return [
        file
        for file in files
        if (crowds[file.parent, file.suffix] <= _MOST_IN_A_FOLDER or _is_telling(file))
        and not (PAPERWORK.match(file.name) and file.suffix.lower() in LIST_SUFFIXES)
        and "submission" not in file.name.lower()
        and not file.name.startswith("~$")
        and as_given(file) != config.class_names
        and not (file.suffix.lower() in (".json", ".txt") and _describes_one_image(file))
        and not (file.suffix.lower() == ".parquet" and holds_images(file))
    ]


def is_table_or_list(file: Path) -> bool:
    return file.name.lower().endswith((*TABLE_SUFFIXES, *LIST_SUFFIXES))


def _is_telling(file: Path) -> bool:
    """As `splits1` is, and `train_0042` is not, which is about one image."""
    return tells(file.stem, TELLING_WORDS) and not re.search(r"\d\d|[_-]\d", file.stem)


def _describes_one_image(file: Path) -> bool:
    namesakes = (file.with_suffix(suffix) for suffix in (".jpg", ".jpeg", ".png", ".tif", ".JPG"))
    return file.stem.lower().endswith(IMAGE_SUFFIXES) or any(map(Path.exists, namesakes))


def _is_other_json(table: Table) -> bool:
    """JSON serves for settings and much else, so why it names no image is not worth telling."""
    if table.file.suffix.lower() != ".json" or any(name.casefold() in LABEL_NAMES for name in table.columns):
        return False
    return not any(
        cell.lower().endswith(IMAGE_SUFFIXES) for cells in table.columns.values() for cell in cells[:5]
    )
