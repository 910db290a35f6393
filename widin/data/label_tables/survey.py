"""The tables near some images: those that name the images, and why the others are of no use."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.files import IMAGE_SUFFIXES
from widin.data.label_tables.columns import LABEL_NAMES, Roles
from widin.data.label_tables.finder import Images
from widin.data.label_tables.matching import PATH_NAMES, NoMatchError, match
from widin.data.label_tables.table import JSON_SUFFIXES, KEY, Table, load_table
from widin.data.parquet_images import holds_images
from widin.data.settings import DataSettings

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", *JSON_SUFFIXES)
MAX_UNASKED_BYTES = 100 << 20
# More in one folder are notes on single images, as annotation tools write them.
_MOST_IN_A_FOLDER = 50


@dataclass
class Survey:
    images: Images
    tables: list[Roles] = field(default_factory=list)
    faults: dict[Path, InputError] = field(default_factory=dict)
    """Why each other table cannot be used."""

    def labelling(self) -> list[tuple[Roles, list[str]]]:
        """The tables that give labels, each with its label's columns."""
        if named := [(one, one.named_label) for one in self.tables if one.named_label]:
            return named
        # Beside a train.csv with `id,site,grade`, the `site` of a test.csv with `id,site` is no label.
        open_questions = {frozenset(one.match.table.columns) for one in self.tables if not one.guessed_label}
        guesses = {
            tuple(one.match.table.columns): one.guessed_label
            for one in self.tables
            if one.guessed_label and not any(one.match.table.columns.keys() < more for more in open_questions)
        }
        # A small split cannot show that its values repeat, so tables of one shape share a guess.
        shaped = ((one, guesses.get(tuple(one.match.table.columns))) for one in self.tables)
        return [(one, guess) for one, guess in shaped if guess]

    def damaged(self) -> dict[Path, InputError]:
        """The faults of tables that may well be about these images."""
        return {file: fault for file, fault in self.faults.items() if not isinstance(fault, NoMatchError)}

    def notes_on_faults(self) -> list[str]:
        notes = [f"A table was not used. {fault}" for fault in self.faults.values()]
        return notes if len(notes) <= 5 else [*notes[:4], f"{len(notes) - 4} more tables were not used."]


def survey_tables(files: Sequence[Path], images: Images, config: DataSettings, asked: bool = False) -> Survey:
    """With `asked`, the user named the files, so none is passed over and each fault is raised."""
    found = Survey(images)
    given = (name.casefold() for name in (config.columns.path, config.columns.label) if isinstance(name, str))
    likely_names = {*PATH_NAMES, *LABEL_NAMES, "id", "split", "domain", *given}
    for file in files if asked else _worth_opening(files, config):
        table = None
        try:
            if not asked and file.is_file() and file.stat().st_size > MAX_UNASKED_BYTES:
                message = f"{as_given(file)} is over {MAX_UNASKED_BYTES >> 20} MiB. To read it, let data.root name it."
                raise InputError(message, key=KEY)
            table = load_table(file, likely_names)
            found.tables.append(Roles(match(table, images, config), config.columns))
        except InputError as fault:
            if asked:
                raise
            if not (table is not None and isinstance(fault, NoMatchError) and _is_other_json(table)):
                found.faults[file] = fault.with_traceback(None)  # which would hold the table
    images.release()
    return found


def _worth_opening(files: Sequence[Path], config: DataSettings) -> list[Path]:
    crowds = Counter(file.parent for file in files)
    return [
        file
        for file in files
        if crowds[file.parent] <= _MOST_IN_A_FOLDER
        and "submission" not in file.name.lower()
        and not file.name.startswith("~$")
        and as_given(file) != config.class_names
        and not (file.suffix.lower() == ".json" and _describes_one_image(file))
        and not (file.suffix.lower() == ".parquet" and holds_images(file))
    ]


def _describes_one_image(file: Path) -> bool:
    namesakes = (file.with_suffix(suffix) for suffix in (".jpg", ".jpeg", ".png", ".tif", ".JPG"))
    return file.stem.lower().endswith(IMAGE_SUFFIXES) or any(map(Path.exists, namesakes))


def _is_other_json(table: Table) -> bool:
    """JSON serves for settings and much else, which deserve no note."""
    if table.file.suffix.lower() != ".json" or any(name.casefold() in LABEL_NAMES for name in table.columns):
        return False
    return not any(
        cell.lower().endswith(IMAGE_SUFFIXES) for cells in table.columns.values() for cell in cells[:5]
    )
