"""Waterbirds. The source is birds on their usual background, and the target is the rest."""

from collections import Counter

from widin.core.errors import InputError
from widin.data.config import DataConfig
from widin.data.files import portable
from widin.data.listing import SPLITS, Entry, Listing
from widin.data.tables import read_csv

MATCHED, MISMATCHED = "matched", "mismatched"
_CODES = {
    "y": {"0": "landbird", "1": "waterbird"},
    "place": {"0": "land", "1": "water"},
    "split": dict(zip("012", SPLITS, strict=True)),
}


def read(config: DataConfig) -> Listing:
    root = config.location()
    file = root / "metadata.csv"
    listing = Listing(root, [], source=MATCHED)
    for line, row in read_csv(file, ("img_filename", *_CODES), "data.root"):
        for column, codes in _CODES.items():
            if row[column] not in codes:
                message = f"{file}, line {line}: {column} is '{row[column]}', and not {' or '.join(codes)}."
                raise InputError(message, key="data.root")
        bird, place, split = (codes[row[column]] for column, codes in _CODES.items())
        in_source = row["y"] == row["place"] or (config.official_train and split == "train")
        domain = MATCHED if in_source else MISMATCHED
        listing.entries.append(
            Entry(portable(row["img_filename"]), domain, bird, split, int(row["y"]), f"{bird} on {place}")
        )
    sizes = Counter(str(entry.group) for entry in listing.entries if entry.split == "train")
    groups = sorted({str(entry.group) for entry in listing.entries})
    listing.group_weights = {group: sizes[group] / sizes.total() for group in groups if sizes}
    if config.official_train:
        listing.notes.append(
            "The official training split is used. It holds mismatched images, so the target is not unseen."
        )
    return listing
