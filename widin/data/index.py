"""Every image of a data set, with its domain, split and label."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from widin.data.image_set import ImageSet
from widin.data.listing import SPLITS

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "domain": pa.string(),
        "split": pa.string(),
        "label": pa.int64(),
        "digest": pa.string(),
        "group": pa.string(),
        "split_group": pa.string(),
        "object_size": pa.float64(),
        "box": pa.list_(pa.float64()),
        "row": pa.int64(),
        "content": pa.binary(),
        "pixel_range": pa.list_(pa.float64()),
        "present": pa.list_(pa.bool_()),
        "zip_encoding": pa.string(),
    }
)


@dataclass(frozen=True)
class Index:
    table: pa.Table = field(repr=False)
    """One row an image, as in `SCHEMA`. Every target row has the split "test"."""
    classes: list[str]
    """The labels as the source spells them. The table's `label` is a position here."""
    names: list[str]
    """The classes as they go into prompts."""
    sources: list[str]
    targets: list[str]
    root: Path
    """Where the table's paths start. It may be an archive, or lead into one."""
    notes: list[str] = field(default_factory=list)
    skipped: int = 0
    """How many unreadable images were left out."""
    group_weights: dict[str, float] = field(default_factory=dict)
    """Each evaluation group's share of the official training split."""
    splits: pa.Table | None = field(default=None, repr=False)
    """For a sweep to store, and to give `build_index` when it goes on."""
    leaked: int = 0
    """How many held-out images a stored sweep's splits keep beside their group or their copy."""

    @property
    def source(self) -> str:
        """The source's name, or that of all the sources together."""
        return " + ".join(self.sources)

    @property
    def domains(self) -> list[str]:
        return [*self.sources, *self.targets]

    @property
    def multi_label(self) -> bool:
        """Whether `present` says which classes each image has. Its `label` is then the rarest of them."""
        return bool(self.table["present"].null_count < len(self.table))

    @property
    def has_split_groups(self) -> bool:
        """Whether `data.columns.group` named the images that must stay in one split."""
        return bool(self.table["split_group"].null_count < len(self.table))

    def test_sets(self) -> dict[str, ImageSet]:
        """By domain, of those that have test images."""
        found = {domain: self.select(domain, "test") for domain in self.domains}
        return {domain: images for domain, images in found.items() if len(images)}

    def counts(self) -> dict[str, dict[str, int]]:
        """Domain -> split -> images."""
        counts = {name: dict.fromkeys(SPLITS, 0) for name in self.sources}
        counts |= {name: {"test": 0} for name in self.targets}
        for row in self.table.group_by(["domain", "split"]).aggregate([([], "count_all")]).to_pylist():
            counts[row["domain"]][row["split"]] = row["count_all"]
        return counts

    def training_images(self) -> list[int]:
        """Of each class. It is empty where there are none, or where an image may have several classes."""
        labels = Counter(self.table["label"].filter(pc.equal(self.table["split"], "train")).to_pylist())
        return (
            [labels[label] for label in range(len(self.classes))] if labels and not self.multi_label else []
        )

    def copies_of_training(self, split: str = "test") -> dict[str, int]:
        """Domain -> how many of its images in `split` are the same file as a training image of the source."""
        splits, digests = self.table["split"], self.table["digest"]
        held_out = self.table.select(["domain", "digest"]).filter(pc.equal(splits, split))
        copied = digests.filter(pc.and_(pc.equal(splits, "train"), pc.is_in(digests, held_out["digest"])))
        counts = Counter(held_out["domain"].filter(pc.is_in(held_out["digest"], copied)).to_pylist())
        return {domain: counts[domain] for domain in self.domains}

    def fingerprints(self) -> dict[str, str]:
        """Domain -> a digest of its contents, labels, splits and annotations, wherever its files lie."""
        names = ["digest", "label", "split", "group", "box", *["present"] * self.multi_label]
        rows, classes = self.table.select(names), json.dumps(self.classes)
        return {
            domain: digest_of_columns(rows.filter(pc.equal(self.table["domain"], domain)), names, classes)
            for domain in self.domains
        }

    def select(self, domain: str, split: str) -> ImageSet:
        if domain not in self.domains or split not in SPLITS:
            raise KeyError(f"the index has no {domain}/{split}")
        chosen = pc.and_(pc.equal(self.table["domain"], domain), pc.equal(self.table["split"], split))
        return ImageSet(self.table.drop_columns(["domain", "split", "split_group"]).filter(chosen), self.root)

    def of_sources(self, *splits: str) -> ImageSet:
        """The images of every source. Where there are several, each image keeps its domain."""
        rows = self.table.filter(pc.field("domain").isin(self.sources) & pc.field("split").isin(splits))
        unused = ["split", "split_group", *(["domain"] if len(self.sources) == 1 else [])]
        return ImageSet(rows.drop_columns(unused), self.root)


def with_column(rows: pa.Table, name: str, cells: Sequence[object]) -> pa.Table:
    return rows.set_column(SCHEMA.get_field_index(name), name, pa.array(cells, SCHEMA.field(name).type))


def digest_of_columns(rows: pa.Table, names: Iterable[str], opening: str, size: int = 10_000) -> str:
    """Of each column as a JSON list, without holding all of it."""
    digest = hashlib.sha256(opening.encode())
    for name in names:
        digest.update(b"[")
        for start in range(0, len(rows), size):
            cells = json.dumps(rows[name].slice(start, size).to_pylist())[1:-1]
            digest.update(f"{', ' if start else ''}{cells}".encode())
        digest.update(b"]")
    return digest.hexdigest()
