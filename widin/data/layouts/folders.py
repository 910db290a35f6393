"""`[<domain>/]<class>/<image>`, with train, val and test folders above or below the domain, or none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from widin.data.config import DataConfig
from widin.data.files import walk
from widin.data.listing import ONLY_DOMAIN, SPLIT_NAMES, Entry, Listing
from widin.data.names import class_key, imagenet_wnids, some
from widin.errors import InputError


@dataclass
class _Folder:
    images: list[str] = field(default_factory=list)
    children: dict[str, "_Folder"] = field(default_factory=lambda: defaultdict(_Folder))

    def everything(self) -> Iterator[str]:
        yield from self.images
        for child in self.children.values():
            yield from child.everything()

    def holds_classes(self) -> bool:
        """Are most of its images in subfolders? Otherwise it is a class itself."""
        return sum(1 for _ in self.everything()) > 2 * len(self.images)

    def holds_domains(self) -> bool:
        return 2 * sum(child.holds_classes() for child in self.children.values()) > len(self.children)

    def splits(self) -> dict[str, "_Folder"]:
        """Its split folders. A class may be called "train", so that name alone proves nothing."""
        named = {name: child for name, child in self.children.items() if name.lower() in SPLIT_NAMES}
        certain = len(named) > 1 or len(named) == len(self.children)
        if not certain or not any(child.children for child in named.values()):
            return {}
        if others := [name for name in self.children if name not in named]:
            raise InputError(
                f"Beside the split folders {some(named)} there are images in {some(others)}. "
                "Move those away, or begin their folder's name with a dot.",
                key="data.root",
            )
        return named


def read(config: DataConfig) -> Listing:
    root = config.location()
    tree = _Folder()
    for path in walk(root):
        folder = tree
        for name in path.split("/")[:-1]:
            folder = folder.children[name]
        folder.images.append(path)

    entries = list(_entries(tree, None, None, config.source))
    if not entries:
        raise InputError(
            f"{root} has no class folders with images. The folders layout is <root>/<class>/<image> or "
            "<root>/<domain>/<class>/<image>; for another, set data.layout.",
            key="data.root",
        )
    listing = Listing(root, entries)
    labelled = {entry.path for entry in entries}
    if loose := [path for path in tree.everything() if path not in labelled]:
        listing.notes.append(f"Images in no class folder were left out: {some(loose)}.")
    if config.imagenet_numbers:
        _name_by_wnid(entries)
    return listing


def _entries(folder: _Folder, domain: str | None, split: str | None, source: str | None) -> Iterator[Entry]:
    if split is None and (splits := folder.splits()):
        for name, child in splits.items():
            yield from _entries(child, domain, SPLIT_NAMES[name.lower()], source)
    elif domain is None and _is_wrapper(folder, source):
        yield from _entries(next(iter(folder.children.values())), None, split, source)
    elif domain is None and (_has_source(folder, source) or folder.holds_domains()):
        for name, child in folder.children.items():
            yield from _entries(child, name, split, source)
    else:
        for label, child in folder.children.items():
            for path in child.everything():
                yield Entry(path, domain or source or ONLY_DOMAIN, label, split)


def _has_source(folder: _Folder, source: str | None) -> bool:
    return source is not None and any(
        class_key(name) == class_key(source) and child.holds_classes()
        for name, child in folder.children.items()
    )


def _is_wrapper(folder: _Folder, source: str | None) -> bool:
    """A lone folder that an archive left around the data, such as PACS's `kfold` or an `images`."""
    if len(folder.children) != 1 or _has_source(folder, source):
        return False
    [(name, child)] = folder.children.items()
    return child.holds_classes() and (
        name.lower() == "images" or (child.holds_domains() and not child.splits())
    )


def _name_by_wnid(entries: list[Entry]) -> None:
    wnids = {str(number): wnid for number, wnid in enumerate(imagenet_wnids())}
    known = set(wnids.values())
    for entry in entries:
        entry.label = wnids.get(entry.label, entry.label)
        if entry.label not in known:
            raise InputError(f"'{entry.label}' is not a number from 0 to 999.", key="data.imagenet_numbers")
