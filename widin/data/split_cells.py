"""A column of splits, in our words or in the user's."""

from collections.abc import Callable, Mapping, Sequence

from widin.core.errors import InputError, suggest
from widin.data.advice import set_option
from widin.data.listing import SPLIT_NAMES, SPLITS
from widin.data.name_clues import split_mentioned
from widin.data.names import class_key


def splits_of(cells: Sequence[str], split_names: Mapping[str, str], place: Callable[[int], str]) -> list[str]:
    """The split that each cell names. An empty cell stays empty, which leaves the choice to us."""
    known = {"": "", **SPLIT_NAMES, **{class_key(name): split for name, split in split_names.items()}}
    values = {cell: known.get(class_key(cell)) for cell in dict.fromkeys(cells)}
    if unknown := [cell for cell, split in values.items() if split is None]:
        guess = {
            cell: split_mentioned(cell) or (SPLITS[min(at, 2)] if len(unknown) == len(values) else "test")
            for at, cell in enumerate(sorted(unknown)[:10])
        }
        raise InputError(
            f"{place(cells.index(unknown[0]))}: '{unknown[0]}' is not a split. {suggest(unknown[0], SPLITS)} "
            f"Or say what each value means, as in {set_option('data.split_names', {**split_names, **guess})}.",
            key="data.split_names",
        )
    return [values[cell] or "" for cell in cells]
