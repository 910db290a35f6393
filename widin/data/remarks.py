"""What a reader of the results should know about the data."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from widin.data.images import PixelRange
from widin.data.index import Index
from widin.data.names import some

# Bits of data in a 16-bit file -> the brightest that they can come out, of 255.
_DIM = {8: 1, 10: 4, 12: 16, 14: 64}


def on_pixel_range(deep: dict[str, list[int]], pixel_range: PixelRange | None) -> list[str]:
    """`deep` holds `Checked.brightest` for each domain's images of more than 8 bits."""
    if pixel_range:
        unused = "data.pixel_range changes no picture, since no file has more than 8 bits a channel."
        return [] if any(deep.values()) else [unused]
    notes = []
    for domain, values in deep.items():
        dim = [value for value in values if value <= max(_DIM.values())]
        if 2 * len(dim) > len(values) and max(dim) > 0:
            bits = next(bits for bits, limit in _DIM.items() if max(dim) <= limit)
            notes.append(
                f"{len(dim)} images of '{domain}' look like {bits}-bit data in 16-bit files, and come out "
                f"nearly black. To spread their values, use --set 'data.pixel_range=[0, {2**bits - 1}]'."
            )
    return notes


def on_unread(parts: Iterable[tuple[str, str | None]]) -> list[str]:
    """From each image's name and its `Checked.unread`."""
    names = defaultdict(list)
    for name, part in parts:
        if part:
            names[part].append(name)
    return [f"Images {part}: {len(found):,} ({some(found, 3)})." for part, found in names.items()]


def on_copies(rows: pa.Table) -> list[str]:
    """Public sets have some, so they are not refused as two labels for one path are."""
    by_file = rows.group_by("digest", use_threads=False).aggregate([("label", "min"), ("label", "max")])
    torn = by_file.filter(pc.field("label_min") != pc.field("label_max"))["digest"]
    if not len(torn):
        return []
    example = rows["path"].filter(pc.equal(rows["digest"], torn[0])).to_pylist()
    return [
        f"Files that are there under several labels, and count under each: {len(torn):,} ({some(example, 3)})."
    ]


def remarks(index: Index) -> list[str]:
    labels = index.table.select(["domain", "split", "label"])
    copies = {split: index.copies_of_training(split) for split in ("val", "test")}
    counts = index.counts()
    notes = []
    if not any(counts[source]["train"] for source in index.sources):
        notes.append("The source has no training images, so it serves for evaluation only.")
    for domain, splits in counts.items():
        for split in (split for split, count in splits.items() if count):
            part = labels.filter((pc.field("domain") == domain) & (pc.field("split") == split))
            place = _place(index, domain, split)
            present = set(part["label"].unique().to_pylist())
            if index.multi_label and (flags := index.select(domain, split).present) is not None:
                present = set(flags.nonzero()[1].tolist())
            if absent := [name for label, name in enumerate(index.classes) if label not in present]:
                notes.append(f"Classes absent from {place}: {some(absent)}.")
            if split != "train" and (count := copies[split][domain]):
                notes.append(f"Images in {place} that are copies of training images: {count}.")
    if shared := [name for name, count in Counter(index.names).items() if count > 1]:
        notes.append(f"Prompts cannot tell apart the classes that share a name: {some(shared)}.")
    known = set(index.classes)
    if slips := [name for name in index.classes if {name.rstrip(".,;"), name.lstrip("0")} - {name} & known]:
        notes.append(
            f"These differ from another class by a stray mark: {some(map(repr, slips))} (see data.relabel)."
        )
    if all(name.isdigit() for name in index.names):
        notes.append("The classes are numbers, and prompts will say so. Give names with data.class_names.")
    return notes


def _place(index: Index, domain: str, split: str) -> str:
    if domain in index.targets:
        return f"the target '{domain}'"
    return f"the {split} split of '{domain}'" if len(index.sources) > 1 else f"the source's {split} split"
