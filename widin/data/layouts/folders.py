"""`[<domain>/]<class>/<image>`, with train, val and test folders above or below the domain, or none."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.files import IMAGE_SUFFIXES, files_in, on_skipped, walk
from widin.data.folder_tree import class_folders
from widin.data.listing import ONLY_DOMAIN, Entry, Listing, splits_in
from widin.data.names import NAME_FILES, imagenet_wnids, some

_KEY = "data.levels"


def read(config: DataConfig) -> Listing:
    root = config.location()
    paths, others = contents_of(root, config)
    listing = listing_of(root, paths, config)
    listing.notes += on_skipped(
        path for path in others if path not in NAME_FILES and not config.ignores(path)
    )
    return listing


def contents_of(root: Path, config: DataConfig) -> tuple[list[str], list[str]]:
    """The images under `root`, and its other files."""
    others: list[str] = []
    if config.ignore != "all":
        return list(walk(root, others)), others
    files = {path: path.lower().endswith(IMAGE_SUFFIXES) for path in files_in(root)}
    return [path for path in files if files[path]], [path for path in files if not files[path]]


def listing_of(root: Path, paths: list[str], config: DataConfig) -> Listing:
    listing = Listing(root, [])
    if config.levels:
        listing.entries += _as_stated(paths, config.levels, config.first_source or ONLY_DOMAIN)
    else:
        _guess(listing, paths, config.first_source)
    if not listing.entries:
        stated = "/".join(f"<{level}>" for level in config.levels or ())
        shapes = f"{stated}/<image>" if stated else "<class>/<image> or <root>/<domain>/<class>/<image>"
        raise InputError(
            f"{as_given(root)} has no class folders with images. Expected <root>/{shapes}; "
            "for another shape, add a table of labels, or set data.levels or data.layout.",
            key="data.root",
        )
    labelled = {entry.path for entry in listing.entries}
    if loose := [path for path in paths if path not in labelled]:
        listing.notes.append(f"Images in no class folder were left out: {some(loose, 5)}.")
    if config.imagenet_numbers:
        _name_by_wnid(listing.entries)
    return listing


def _guess(listing: Listing, paths: list[str], source: str | None) -> None:
    found = class_folders(paths, source)
    for folder, label, domain, split in found:
        listing.entries += (
            Entry(path, domain or source or ONLY_DOMAIN, label, split) for path in folder.everything()
        )
    listing.domain_advice = "If these folders are not domains, set data.levels, such as [class]."
    if deep := [folder.path for folder, *_ in found if folder.holds_classes()]:
        listing.notes.append(
            f"Each of these was read as one class, with its subfolders: {some(deep, 5)}. "
            "If that is wrong, set data.levels."
        )


def _as_stated(paths: list[str], levels: Sequence[str], only_domain: str) -> Iterator[Entry]:
    if "class" not in levels:
        raise InputError("One level must be the class, as in [domain, class].", key=_KEY)
    for path in paths:
        folders = path.split("/")[:-1]
        if len(folders) >= len(levels):
            names = dict(zip(levels, folders, strict=False))
            split = _split(names["split"], path) if "split" in names else None
            yield Entry(path, names.get("domain", only_domain), names["class"], split)


def _split(folder: str, path: str) -> str:
    splits = splits_in(folder)
    if len(set(splits)) != 1:
        raise InputError(f"{path}: '{folder}' is not a split. Rename it to train, val or test.", key=_KEY)
    return splits[0]


def _name_by_wnid(entries: list[Entry]) -> None:
    wnids = {str(number): wnid for number, wnid in enumerate(imagenet_wnids())}
    known = set(wnids.values())
    for entry in entries:
        entry.label = wnids.get(entry.label, entry.label)
        if entry.label not in known:
            raise InputError(f"'{entry.label}' is not a number from 0 to 999.", key="data.imagenet_numbers")
