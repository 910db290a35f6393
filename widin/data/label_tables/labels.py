"""A table's label cells, each read as no label, one label or several."""

import re
from collections.abc import Collection

from widin.core.errors import InputError
from widin.data.label_tables.columns import is_one, is_zero_or_one
from widin.data.label_tables.table import KEY, Table
from widin.data.names import BLANKS, class_key
from widin.data.unused import LABEL_WORDS, tells

_PLURAL_NAMES = ("labels", "classes", "tags")
# The columns whose numbers a file's list of classes is about.
_NUMBERED = {*LABEL_WORDS, "target", "category", "value", "column", "y"}
_LIST = re.compile(r"""\[(.*)\]|\{\s*["']choices["']\s*:\s*\[(.*)\]\s*\}""", re.DOTALL)
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,\s][^,]*)""")

Labels = tuple[str, ...]


def labels_of(
    table: Table, columns: list[str], literal: Collection[str], multi_label: bool = False
) -> list[Labels]:
    """For each row. A cell among `literal`, which holds class keys, is one label whatever it looks like."""
    if len(columns) > 1:
        return _one_hot(table, columns)
    cells = table.columns[columns[0]]
    values = set(cells)
    is_plural = columns[0].casefold() in _PLURAL_NAMES
    separator = separator_of(values) if multi_label else None
    read = {
        cell: (cell,) if class_key(cell) in literal else _parts(cell, values, is_plural, separator)
        for cell in values
    }
    if table.class_names and tells(columns[0], _NUMBERED):
        read = {cell: _named(labels, table) for cell, labels in read.items()}
    # The hub writes -1 for every image of a test set whose labels are secret.
    return [()] * len(cells) if values == {"-1"} else [read[cell] for cell in cells]


def _named(labels: Labels, table: Table) -> Labels:
    """Unless the file names it, -1 stands for no label."""
    names = []
    for label in labels:
        name = table.class_names.get(class_key(label), label)
        if name.isdecimal() and name not in table.class_names.values():
            raise InputError(
                f"{table.shown} has the label {label}, which its list of classes lacks.", key=KEY
            )
        names += [] if name == "-1" else [name]
    return tuple(dict.fromkeys(names))


def separator_of(cells: Collection[str]) -> str | None:
    """The one mark that parts the labels in a multi-label column. Beside `;` or `|`, a comma belongs to a name."""
    plain = [cell for cell in cells if not _LIST.fullmatch(cell)]
    return next((mark for mark in ";|," if any(mark in cell for cell in plain)), None)


def _parts(cell: str, values: set[str], is_plural: bool, known_separator: str | None) -> Labels:
    if not cell or cell in BLANKS:
        return ()
    if listed := _LIST.fullmatch(cell):
        items = ("".join(item).strip() for item in _ITEM.findall(listed[1] or listed[2] or ""))
        return tuple(dict.fromkeys(filter(None, items)))
    if known_separator:
        return tuple(dict.fromkeys(filter(None, map(str.strip, cell.split(known_separator)))))
    # A class may be called "crane, bird" or "tiger cat", so the parts must also occur alone.
    for separator, needed in (("[;|]", any), (",", all), *([(" ", all)] if is_plural else [])):
        parts = tuple(filter(None, map(str.strip, re.split(separator, cell))))
        if len(parts) > 1 and needed(part in values for part in parts):
            return parts
    return (cell,)


def _one_hot(table: Table, columns: list[str]) -> list[Labels]:
    labels: list[Labels] = [()] * len(table)
    for name in columns:
        if not is_zero_or_one(table.columns[name]):
            message = f"{table.shown}: the column '{name}' holds more than 0 and 1, so it is not one-hot."
            raise InputError(message, key="data.columns.label")
        if name.casefold() != "unlabeled":  # Roboflow's column for images without a class
            own = (name,)
            for row, cell in enumerate(table.columns[name]):
                if is_one(cell):
                    labels[row] += own
    return labels
