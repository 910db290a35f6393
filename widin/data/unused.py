"""What was not read. If it could change a label, a split or whether a row counts it stops the run. Else it is noted."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.config import DataConfig
from widin.data.listing import SPLIT_NAMES
from widin.data.name_clues import split_mentioned, words_of
from widin.data.names import class_key, some

LABEL_WORDS = {"label", "labels", "class", "classes", "truth", "groundtruth", "relabel", "corrections"}
SPLIT_WORDS = {*SPLIT_NAMES, "split", "splits", "fold", "folds", "kfold", "holdout", "partition", "subset"}
COUNTING_WORDS = {
    *(
        "exclude",
        "excluded",
        "exclusions",
        "include",
        "included",
        "ignore",
        "ignored",
        "skip",
        "skipped",
        "keep",
    ),
    *("use", "usable", "drop", "dropped", "discard", "discarded", "delete", "deleted", "remove", "removed"),
    *("reject", "rejected", "cancelled", "invalid", "valid", "bad", "duplicate", "duplicates", "blacklist"),
}
TELLING_WORDS = LABEL_WORDS | SPLIT_WORDS | COUNTING_WORDS
_FLAG_VALUES, _MOST_FOLDS = 3, 20


def tells(name: str, words: Collection[str]) -> bool:
    return any(word in words for word in words_of(name))


def refusal(fact: str, name: str, config: DataConfig) -> InputError:
    """`name` is the column's or the file's."""
    option = set_option("data.ignore", [*config.ignore, name])
    return InputError(f"{fact} To go on without it, use {option}.", key="data.ignore")


def on_unused_columns(
    shown: object,
    unused: Mapping[str, Sequence[str] | None],
    roles: Collection[str],
    labels: Sequence[str],
    classes: Collection[str],
    config: DataConfig,
) -> list[str]:
    """`unused` has the cells of the rows that count, where they are known, and `labels` their labels.

    `roles` are those of `domain` and `split` for which the table has a column.
    """
    absent = [
        role for role in ("domain", "split") if role not in roles and getattr(config.columns, role) is None
    ]
    names = [name for name in unused if not config.ignores(name)]
    for name in names if config.ignore != "all" else ():
        if role := next((role for role in absent if _is_near(name.casefold(), role)), None):
            key = f"data.columns.{role}"
            raise InputError(
                f"{shown} has a column '{name}' and none called '{role}'. If it is the {role}, use "
                f"{set_option(key, name)}, and otherwise {set_option(key, False)}.",
                key=key,
            )
        cells = unused[name]
        relabels = (
            cells and labels and not config.columns.label and _other_labels(name, cells, labels, classes)
        )
        if doubt := relabels or _doubt(name, cells, "split" in absent):
            raise refusal(f"{shown} has '{name}', which is not read, and {doubt}", name, config)
    return [f"These columns are not used: {some(names, 10)}."] if names else []


def _is_near(name: str, role: str) -> bool:
    return role in name or (name[:1] == role[0] and bool(get_close_matches(name, [role], cutoff=0.8)))


def _other_labels(
    name: str, cells: Sequence[str], labels: Sequence[str], classes: Collection[str]
) -> str | None:
    if not tells(name, LABEL_WORDS):
        return None
    keys = set(map(class_key, classes))
    if not any(
        class_key(label) != class_key(cell) in keys for label, cell in set(zip(labels, cells, strict=True))
    ):
        return None
    return f"gives other labels. If those are right, use {set_option('data.columns.label', name)}."


def _doubt(name: str, cells: Sequence[str] | None, lacks_split: bool) -> str | None:
    if cells is None:
        return "may change the labels or the splits." if tells(name, TELLING_WORDS) else None
    if len(values := set(cells)) < 2:
        return None
    if lacks_split and len(values) <= _MOST_FOLDS:
        mentioned = set(map(split_mentioned, values)) - {None}
        if tells(name, SPLIT_WORDS) or (len(mentioned) > 1 and not tells(name, LABEL_WORDS)):
            return f"may hold the splits. If it does, use {set_option('data.columns.split', name)}."
    weighs = tells(name, ("weight", "weights")) and (
        tells(name, ("sample",)) or "0" in map(class_key, values)
    )
    if weighs or (len(values) <= _FLAG_VALUES and tells(name, COUNTING_WORDS)):
        return "may say which rows count. Remove those that do not."
    return None
