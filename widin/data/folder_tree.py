"""Guessing from a tree's shape which of its folders are splits, domains and classes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from widin.core.errors import InputError
from widin.data.listing import SPLIT_NAMES, splits_in
from widin.data.names import class_key, some

# More folders than this, side by side, are classes, even if one is called "train".
_MOST_SPLITS = 4


@dataclass
class Folder:
    path: str = ""
    size: int = 0
    """How many images it holds, at any depth."""
    images: list[str] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)
    had_images_folder: bool = False

    def everything(self) -> Iterator[str]:
        yield from self.images
        for child in self.children.values():
            yield from child.everything()

    def holds_classes(self) -> bool:
        """Are most of its images in subfolders? Otherwise it is a class itself."""
        return self.size > 2 * len(self.images)

    def branches(self) -> bool:
        """Does it hold several classes, perhaps inside lone folders?"""
        children = self.children.values()
        return self.holds_classes() and (len(children) > 1 or any(child.branches() for child in children))

    def holds_domains(self) -> bool:
        return 2 * sum(child.holds_classes() for child in self.children.values()) > len(self.children)

    def may_hold_domains(self) -> bool:
        """Too much of it branches to pass for a few classes with subfolders."""
        sizes = [child.size for child in self.children.values() if child.branches()]
        return bool(sizes) and (2 * len(sizes) >= len(self.children) or 2 * sum(sizes) > self.size)

    def holds_source(self, source: str | None) -> bool:
        return source is not None and any(
            class_key(name) == class_key(source) and child.holds_classes()
            for name, child in self.children.items()
        )

    def splits(self) -> dict[str, "Folder"]:
        """Its split folders. A class may be called "train", so that name alone proves nothing."""
        named = {name: child for name, child in self.children.items() if name.lower() in SPLIT_NAMES}
        certain = len(named) > 1 or len(named) == len(self.children)
        return named if certain and any(child.children for child in named.values()) else {}


class ClassFolder(NamedTuple):
    folder: Folder
    label: str
    domain: str | None
    split: str | None


def class_folders(paths: Iterable[str], source: str | None) -> list[ClassFolder]:
    """Raises InputError where the tree can be read in two ways."""
    tree = Folder()
    for path in paths:
        folder = tree
        folder.size += 1
        for name in path.split("/")[:-1]:
            if name not in folder.children:
                folder.children[name] = Folder(f"{folder.path}{name}/")
            folder = folder.children[name]
            folder.size += 1
        folder.images.append(path)
    _drop_packaging(tree, "")
    return list(_classes(tree, None, None, source))


def _drop_packaging(folder: Folder, name: str) -> None:
    """A lone `images`, or the second folder of `train/train`, says nothing at any level."""
    for inner, child in folder.children.items():
        _drop_packaging(child, inner)
    if len(folder.children) == 1:
        [(inner, child)] = folder.children.items()
        if inner.lower() in ("images", name.lower()):
            folder.images += child.images
            folder.children = child.children
            folder.had_images_folder = inner.lower() == "images" or child.had_images_folder


def _classes(
    folder: Folder, domain: str | None, split: str | None, source: str | None
) -> Iterator[ClassFolder]:
    has_source = domain is None and folder.holds_source(source)
    if split is None:
        _refuse_doubtful_splits(folder, has_source)
    if split is None and (splits := folder.splits()):
        for name, child in splits.items():
            yield from _classes(child, domain, SPLIT_NAMES[name.lower()], source)
    elif not has_source and _is_wrapper(folder, domain, source):
        yield from _classes(next(iter(folder.children.values())), domain, split, source)
    elif has_source or (domain is None and folder.holds_domains()):
        for name, child in folder.children.items():
            yield from _classes(child, name, split, source)
    elif domain is None and folder.may_hold_domains():
        deep = (child.path for child in folder.children.values() if child.branches())
        flat = (child.path for child in folder.children.values() if not child.branches())
        raise InputError(
            f"There are subfolders in {some(deep)} and none in {some(flat)}, so these may be domains or "
            "classes. Set data.levels to [domain, class] or [class].",
            key="data.levels",
        )
    else:
        yield from (ClassFolder(child, label, domain, split) for label, child in folder.children.items())


def _refuse_doubtful_splits(folder: Folder, has_source: bool) -> None:
    splits = list(folder.splits())
    if not splits and not has_source and 1 < len(folder.children) <= _MOST_SPLITS:
        splits = [name for name, child in folder.children.items() if splits_in(name) and child.branches()]
    others = [name for name in folder.children if name.lower() not in SPLIT_NAMES]
    if splits and others:
        raise InputError(
            f"{folder.path or 'data.root'} seems to hold splits ({some(splits)}), but has images in "
            f"{some(others)}. Rename such a folder to train, val or test, or hide it with a dot in front. "
            "Or say what each level is with data.levels, such as [split, class] or [domain, class].",
            key="data.levels",
        )


def _is_wrapper(folder: Folder, domain: str | None, source: str | None) -> bool:
    """A lone folder that an archive left around the data, such as PACS's `kfold`."""
    if len(folder.children) != 1:
        return False
    [child] = folder.children.values()
    if domain is not None:
        return child.branches()
    if child.had_images_folder:  # `set/images/<class>` names no domain
        return child.holds_classes()
    # With no domains inside it, it is the one domain.
    splits = child.splits()
    return child.holds_classes() and (
        any(part.holds_source(source) or part.may_hold_domains() for part in splits.values() or [child])
        or (not splits and child.holds_domains())
    )
