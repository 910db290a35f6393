"""What the name of a folder, a file or a column suggests: a split, or a subject such as a slide or a patient."""

import re
from collections import defaultdict
from collections.abc import Collection

from widin.data.listing import SPLIT_NAMES

_FILLER = "images?|imgs?|pics|photos|pictures|files|data|dataset|set|split|labels?"
_GLUED = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})({_FILLER})(?![a-z])")
_SUBJECTS = "slide|wsi|patient|lesion|case|study|series|scan|specimen|video|clip|session|visit"
_SUBJECT_COLUMN = re.compile(
    rf"({_SUBJECTS}|subject|person|group)( (id|name|no|number|uid))?|({_SUBJECTS})id"
)
_SERIAL_WORD = re.compile(f"{_SUBJECTS}|batch|part|shard|fold|folder|images|tcga")


def words_of(name: str) -> list[str]:
    """`trainLabels2`, `train_labels` and `trainlabels` are all `train`, `labels`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", _GLUED.sub(r"\1 \2", spaced))


def split_mentioned(name: str) -> str | None:
    splits = {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def splits_among(names: Collection[str]) -> dict[str, str]:
    """Name -> split, for names that say nothing else (`test_images`) or differ only in it (`seg_test`).

    So `test tube` is no split, nor are `test_positive` and `test_negative`.
    """
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := split_mentioned(name):
            rest = (
                word for word in words_of(name) if word not in SPLIT_NAMES and not re.fullmatch(_FILLER, word)
            )
            alike[tuple(rest)][name] = split
    return {
        name: split
        for rest, splits in alike.items()
        if not rest or len(set(splits.values())) > 1
        for name, split in splits.items()
    }


def is_subject_column(name: str) -> bool:
    return bool(_SUBJECT_COLUMN.fullmatch(" ".join(words_of(name))))


def unlike_classes(names: Collection[str]) -> bool:
    """Could folders of these names be anything but classes?"""
    holds_images = any(name.lower() in ("images", "imgs", "jpegimages") for name in names)
    return holds_images or are_serial(names) or len(set(splits_among(names).values())) > 1


def are_serial(names: Collection[str]) -> bool:
    """Are they names like `slide_01` and `slide_02`, which number things and do not classify them?"""

    def is_serial(name: str) -> bool:
        words = words_of(name)
        is_numbered = any(map(str.isdigit, name)) or (len(words) == 2 and len(words[1]) == 1)
        return is_numbered and (words in (["s"], ["p"]) or any(map(_SERIAL_WORD.fullmatch, words)))

    return all(map(is_serial, names))
