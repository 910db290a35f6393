"""What a layout reports: the images it found, before any is opened."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from widin.core.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
ONLY_DOMAIN = "source"
"""The name of a domain that neither the data nor the spec names."""

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 in pixels."""


@dataclass(slots=True)
class Entry:
    path: str
    """From the listing's root, with forward slashes."""
    domain: str
    label: str
    split: str | None = None
    """The official split, if there is one."""
    number: int = 0
    """The class's official number. Classes are sorted by it, then by name."""
    group: str | None = None
    """The evaluation group, for worst-group accuracy."""
    box: Box | None = None
    mask: tuple[str, int] | None = None
    """A segmentation file and the object's id in it, from which to take the box."""
    row: int | None = None
    """For an image inside the Parquet file at `path`."""
    content: bytes | None = None
    """For an image that is in no file."""
    split_group: str | None = None
    """Images that share one stay in one split."""
    others: tuple[str, ...] = ()
    """Its further labels, under `data.multi_label`."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.label, *self.others


@dataclass
class Listing:
    root: Path | None
    entries: list[Entry]
    source: str | None = None
    """The natural source, if the layout has one."""
    notes: list[str] = field(default_factory=list)
    group_weights: dict[str, float] = field(default_factory=dict)
    domain_advice: str = ""
    """Where the domains are a guess: how to overrule it."""
    names: dict[str, str] = field(default_factory=dict)
    """Label -> its name for prompts, where the data gives both."""


def splits_in(name: str) -> list[str]:
    """The splits that the words of a file's or folder's name mention, as `seg_train` and `test1` do."""
    return [SPLIT_NAMES[word] for word in re.split("[^a-z]+", name.lower()) if word in SPLIT_NAMES]


class OneClassError(InputError):
    """The images are all in one class folder."""
