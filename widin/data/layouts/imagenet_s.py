"""ImageNet-S: its validation images are the test split, and each one's mask gives the object's box."""

from pathlib import Path

from widin.core.errors import InputError
from widin.data.config import DataConfig
from widin.data.files import walk
from widin.data.listing import Entry, Listing
from widin.data.names import some
from widin.data.tables import read_lines

_DOMAIN = "imagenet-s"
_SIZES = (50, 300, 919)


def read(config: DataConfig) -> Listing:
    root = config.location()
    for folder in ("validation", "validation-segmentation"):
        if not (root / folder).is_dir():
            raise InputError(f"{root} has no folder {folder}. Name one like ImageNetS919.", key="data.root")
    domain = config.first_source or _DOMAIN
    tested = _images(root / "validation")
    listing = Listing(root, [])
    mask_ids = _mask_ids(root, {wnid for wnid, _ in tested})
    for wnid, path in tested:
        mask = f"validation-segmentation/{path.rpartition('.')[0]}.png", mask_ids[wnid]
        listing.entries.append(Entry(f"validation/{path}", domain, wnid, "test", mask=mask))
    train = next((name for name in ("train", "train-semi") if (root / name).is_dir()), None)
    if train and not config.evaluation_only:
        for wnid, path in _images(root / train):
            listing.entries.append(Entry(f"{train}/{path}", domain, wnid, "train"))
    return listing


def _images(folder: Path) -> list[tuple[str, str]]:
    return [(path.partition("/")[0], path) for path in walk(folder) if "/" in path]


def _mask_ids(root: Path, present: set[str]) -> dict[str, int]:
    """A class's id in the masks is its place, from 1, in the sorted list of all the set's classes."""
    lists = sorted(root.glob("ImageNetS_categories_im*.txt"))
    if not lists and len(present) not in _SIZES:
        raise InputError(
            f"{root} has {len(present)} classes, so it is part of ImageNet-S and the ids in its masks cannot "
            "be told. Put the full set's ImageNetS_categories_im919.txt (or im300, im50) in that folder.",
            key="data.root",
        )
    if len(lists) > 1:
        raise InputError(f"{root} has several category lists. Keep the one for its masks.", key="data.root")
    categories = {line for _, line in read_lines(lists[0], "data.root")} if lists else present
    if unknown := sorted(present - categories):
        raise InputError(f"{lists[0]} lacks the classes {some(unknown)}.", key="data.root")
    return {wnid: number for number, wnid in enumerate(sorted(categories), 1)}
