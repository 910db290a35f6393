"""What a reader of the results should know about the data."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from widin.data.index import Index
from widin.data.names import some


def remarks(index: Index) -> list[str]:
    def rows(domain: str, split: str) -> pa.Table:
        chosen = (pc.field("domain") == domain) & (pc.field("split") == split)
        return index.table.select(["domain", "split", "label", "digest"]).filter(chosen)

    notes = []
    train = rows(index.source, "train")
    if not len(train):
        notes.append("The source has no training images, so it serves for evaluation only.")
    for domain, splits in index.counts().items():
        for split in (split for split, count in splits.items() if count):
            part = rows(domain, split)
            place = f"the source's {split} split" if domain == index.source else f"the target '{domain}'"
            present = set(part["label"].unique().to_pylist())
            if absent := [name for label, name in enumerate(index.classes) if label not in present]:
                notes.append(f"Classes absent from {place}: {some(absent)}.")
            if split != "train" and (copies := pc.sum(pc.is_in(part["digest"], train["digest"])).as_py()):
                notes.append(f"Images in {place} that are copies of training images: {copies}.")
    if shared := [name for name, count in Counter(index.names).items() if count > 1]:
        notes.append(f"Prompts cannot tell apart the classes that share a name: {some(shared)}.")
    if all(name.isdigit() for name in index.names):
        notes.append("The classes are numbers, and prompts will say so. Give names with data.class_names.")
    return notes
