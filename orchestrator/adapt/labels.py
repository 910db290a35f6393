"""Reads the tables of labels that a user gives for the new images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.adapt.images import NewImages
from orchestrator.report.spreadsheet import as_text
from widin.core.errors import InputError, suggest
from widin.data import DataConfig, class_key
from widin.data.advice import set_option
from widin.data.label_tables.columns import Matched, check_given
from widin.data.label_tables.finder import Images
from widin.data.label_tables.labels import labels_of
from widin.data.label_tables.survey import survey_tables
from widin.data.names import some

NO_CLASS, GUESS = "(none of these)", "guess"
PICKED, AT_RANDOM, AS_HELPFUL = "picked", "at random", "as helpful"
"""The column of `to-label.csv` that says why each image was asked for, and its values."""


@dataclass
class Labels:
    """Images are named by their digests."""

    given: dict[str, str] = field(default_factory=dict)
    """A class of the model, or NO_CLASS."""
    blank: set[str] = field(default_factory=set)
    picked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def spellings_of(
    classes: Sequence[str], names: Sequence[str], relabel: Mapping[str, str | None]
) -> dict[str, str]:
    """Each class key that a table may hold -> its class. The later kinds of spelling overrule the earlier."""
    spelt = {class_key(spelling): NO_CLASS for spelling in (NO_CLASS, "none of these")}
    spelt |= {
        class_key(name): label for name, label in zip(names, classes, strict=True) if names.count(name) == 1
    }
    spelt |= {
        str(int(label)): label for label in classes if label.isdecimal()
    }  # A spreadsheet drops the zeros.
    spelt |= {class_key(spelling): label for label in classes for spelling in (as_text(label), label)}
    joined = {class_key(old): spelt.get(class_key(new or NO_CLASS)) for old, new in relabel.items()}
    return spelt | {key: label for key, label in joined.items() if label}


def read_labels(
    files: Sequence[Path], images: NewImages, classes: Sequence[str], names: Sequence[str], config: DataConfig
) -> Labels:
    spellings, found = spellings_of(classes, names, config.relabel), Labels()
    exact = {spelling: label for label in classes for spelling in (as_text(label), label)}
    places: dict[str, str] = {}
    unknown: dict[str, str] = {}
    elsewhere: list[str] = []
    for table, columns in (pair for file in files for pair in _tables_in(file, images, config).items()):
        cells, picked = labels_of(table, columns, spellings), table.column_called(PICKED)
        if unused := [
            name for name in table.columns if name not in (table.path_column, *columns, picked, GUESS)
        ]:
            found.notes.append(f"These columns of {table.shown} were not used: {some(unused)}.")
        for row, path in table.images():
            if (digest := images.digests.get(path)) is None:
                elsewhere += [path] * bool(cells[row])
                continue
            if picked and table.columns[picked][row] in (AT_RANDOM, AS_HELPFUL):
                found.picked[digest] = table.columns[picked][row]
            if not cells[row]:
                found.blank.add(digest)
            for cell in cells[row]:
                if (label := exact.get(cell) or spellings.get(class_key(cell))) is None:
                    unknown.setdefault(cell, table.place(row))
                elif found.given.setdefault(digest, label) != label:
                    raise InputError(
                        f"{table.place(row)}: {path} is labelled '{label}', and the same image is "
                        f"'{found.given[digest]}' in {places[digest]}. Keep one label."
                    )
                places.setdefault(digest, table.place(row))
    if unknown:
        raise _no_such_class(unknown, classes)
    if elsewhere:
        lost = f"{len(elsewhere):,} labelled image(s) are not among the images to adapt to: {some(elsewhere, 5)}."
        if not found.given:
            raise InputError(f"{lost} Name their folder too.")
        found.notes.append(f"{lost} Their labels were not used.")
    if files and not found.given:
        found.notes.append(f"No row of {some(map(str, files))} has a label yet.")
    return found


def _tables_in(file: Path, images: NewImages, config: DataConfig) -> dict[Matched, list[str]]:
    """Each with the columns of its labels. A workbook may hold several."""
    if not file.is_file():
        raise InputError(
            f"{file} is not a file. Give --labels a table, such as the to-label.csv that you filled in."
        )
    try:
        survey = survey_tables(
            [file.absolute()], Images(images.root, list(images.digests)), config, asked=True
        )
    except InputError as error:  # Its key, and its advice on where the images are, belong to a spec.
        raise InputError(str(error).partition(" If its images lie elsewhere")[0]) from None
    check_given(survey.tables, config.columns)
    if not (tables := survey.labelling()):
        raise InputError(
            f"It is not clear which column of {survey.tables[0].described()} holds the labels. "
            f"Say so with {survey.tables[0].label_options()}."
        )
    return tables


def _no_such_class(places: Mapping[str, str], classes: Sequence[str]) -> InputError:
    first, *others = places
    more = f" Nor are these: {some(others, 10)}." if others else ""
    return InputError(
        f"{places[first]}: '{first}' is no class of the model. {suggest(first, classes)}{more}\n"
        f"Correct the label, write {NO_CLASS} for an image that shows no class, or map it as in "
        f"{set_option('data.relabel', {first: classes[0]})}. A new class needs a new sweep."
    )
