"""Which columns of a table hold the label, the split, the domain and the group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from widin.core.errors import InputError, suggest
from widin.data.advice import set_option
from widin.data.config import Columns
from widin.data.label_tables.json_records import unnamed
from widin.data.label_tables.table import Table
from widin.data.listing import SPLIT_NAMES
from widin.data.name_clues import is_subject_column, words_of

PATH_NAMES = (
    *(
        "path",
        "file_name",
        "filename",
        "file_path",
        "filepath",
        "filepaths",
        "image_path",
        "img_path",
        "file",
    ),
    *("image", "img", "image_name", "image_id", "img_filename", "fname"),
)
LABEL_NAMES = (
    *("label", "labels", "label_name", "label_id", "class", "classes", "class_name", "classname"),
    *("class_label", "class_id", "target", "choices"),
)
# These come first among the columns that a message offers.
_LABEL_WORDS = {"label", "class", "category", "choice", "choices", "diagnosis", "dx", "species", "breed", "y"}
_NEVER_LABELS = {
    *(
        "text",
        "caption",
        "prompt",
        "description",
        "width",
        "height",
        "size",
        "fold",
        "kfold",
        "license",
        "date",
    ),
    *("usage", "split", "domain", "annotator", "index"),
}
_ZERO_OR_ONE = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}


@dataclass(eq=False, kw_only=True)
class Matched(Table):
    """A table whose rows are matched to images, and what its other columns are for."""

    given: Columns
    path_column: str
    rows: Sequence[int]
    paths: list[str]
    """The image of each of `rows`, from the images' root. It may be missing."""

    def images(self) -> Iterator[tuple[int, str]]:
        """(row, path)."""
        return zip(self.rows, self.paths, strict=True)

    @cached_property
    def split_column(self) -> str | None:
        if (named := self._called("split")) or self.given.split is not None:
            return named
        for name, cells in self.columns.items():
            values = {cell.lower() for cell in set(cells)} - {""}
            if values and values <= SPLIT_NAMES.keys() and name.casefold() not in LABEL_NAMES:
                return name
        return None

    @property
    def domain_column(self) -> str | None:
        return self._called("domain")

    @property
    def group_column(self) -> str | None:
        """Never guessed, since it changes the splits."""
        return self._called("group") if self.given.group else None

    @cached_property
    def named_label(self) -> list[str]:
        """The label's column, by its name. Several columns are one-hot; none means that no name tells."""
        if (given := self.given.label) is not None:
            found = [self.column_called(name) for name in ([given] if isinstance(given, str) else given)]
            return [name for name in found if name] if all(found) else []
        if self.file.name.lower() == "_classes.csv":  # Roboflow's, where a class may even be called `label`
            return [name for name in self.others if is_zero_or_one(self.columns[name])]
        if plain := self.column_called("label"):
            return [plain]
        return self._in_words([name for name in self.others if _is_label_name(name)])

    @cached_property
    def guessed_label(self) -> list[str]:
        """The only column that is left, or several that say the same, or a row of one-hot columns."""
        left = [name for name in self.others if not is_subject_column(name) and not self._counts_rows(name)]
        if len(left) > 1 and all(is_zero_or_one(self.columns[name]) for name in left):
            return left
        return [name for name in self._in_words(left) if name in self.possible_labels]

    @property
    def likely_label(self) -> list[str]:
        return self.named_label or self.guessed_label

    @cached_property
    def possible_labels(self) -> list[str]:
        """The columns whose values repeat as classes do, the likeliest first."""
        sizes = {name: len(set(self.columns[name]) - {""}) for name in self.others}
        possible = [
            name
            for name, size in sizes.items()
            if 1 < size < len(self) and not set(words_of(name)) & _NEVER_LABELS
        ]
        words = {name: set(words_of(name)) for name in possible}
        return sorted(
            possible, key=lambda name: (not words[name] & _LABEL_WORDS, len(words[name]), sizes[name])
        )

    @cached_property
    def others(self) -> list[str]:
        taken = (self.path_column, self.split_column, self.domain_column, self.group_column)
        return [name for name in self.columns if name not in taken]

    def label_options(self) -> str:
        """Each way to read the table, as an option for the command line."""
        names = self.likely_label
        choices: Sequence[str | list[str]] = self.possible_labels[:3] or ["COLUMN"]
        if names:
            choices = [names if len(names) > 1 else names[0]]
        return " or ".join(set_option("data.columns.label", choice) for choice in choices)

    def _in_words(self, names: list[str]) -> list[str]:
        """One of the columns, if they say the same as class_id and class_name do. Words serve prompts best."""
        cells = [self.columns[name] for name in names]
        if len(set(zip(*cells, strict=True))) != min(map(len, map(set, cells)), default=None):
            return []
        return [min(names, key=lambda name: all(map(str.isdigit, self.columns[name])))]

    def _called(self, role: str) -> str | None:
        given = getattr(self.given, role)
        return None if given is False else self.column_called(given or role)

    def _counts_rows(self, name: str) -> bool:
        cells = self.columns[name]
        is_index = name == unnamed(0) or name.casefold() in ("unnamed: 0", "index", "id", *PATH_NAMES)
        return is_index and len(set(cells)) == len(cells)


def is_zero_or_one(cells: list[str]) -> bool:
    return all(cell.lower() in _ZERO_OR_ONE for cell in set(cells))


def is_one(cell: str) -> bool:
    return _ZERO_OR_ONE[cell.lower()]


def check_given(tables: list[Matched], given: Columns) -> None:
    """Each column that the spec names must be in one of the tables."""
    known = list(dict.fromkeys(name for table in tables for name in table.columns))
    for role, names in given.model_dump(exclude={"path"}).items():
        for name in names if isinstance(names, list) else filter(None, [names]):
            if not any(table.column_called(name) for table in tables):
                raise InputError(
                    f"{tables[0].described()} has no column '{name}'. {suggest(name, known)}",
                    key=f"data.columns.{role}",
                )


def _is_label_name(name: str) -> bool:
    return "_".join(words_of(name.rpartition(".")[2])) in LABEL_NAMES
