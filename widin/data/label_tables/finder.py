"""Finding the image that a cell names: by its path, by the end of its path, or by its file's name or stem."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from widin.data.files import IMAGE_SUFFIXES, portable, walk
from widin.data.name_clues import split_mentioned
from widin.data.names import class_key

# Up to this many files of one name are compared one by one. More get an index, to keep matching linear.
_FEW = 8
# A download may be called `a.jpg?w=640` or `a.jpg_large`.
_EXTENSION = re.compile(
    rf"(.*)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?![a-z0-9]).*|(.*)\.[^.]*", re.DOTALL
)
# What a labelling server puts before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class Finder:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_stem: dict[str, str] = {}
        self._namesakes: dict[
            str, list[str]
        ] = {}  # apart, since a list for each file would double the memory
        for path in paths:
            stem = _stem(_folded(path.rpartition("/")[2]))
            if (first := self._by_stem.setdefault(stem, path)) is not path:
                self._namesakes.setdefault(stem, [first]).append(path)
        self._by_folder: dict[str, dict[str, list[str]]] = {}

    @property
    def stems(self) -> int:
        """How many different names the files have."""
        return len(self._by_stem)

    def knows(self, cell: str) -> bool:
        return self._stem_in(cell) is not None

    def find(self, cell: str, other_cells: Iterable[str]) -> list[str]:
        """The files that fit best. Among namesakes, the rest of the row may name the folder."""
        if (stem := self._stem_in(cell)) is None:
            return []
        *folders, name = cell.replace("\\", "/").split("/")
        found = self._namesakes.get(stem) or [self._by_stem[stem]]
        if folders:
            found = self._within(stem, found, {_key(folder) for folder in folders})
            if len(found) > 1:
                shared = [_shared_ending(folders, path.split("/")[:-1]) for path in found]
                longest = max(shared)
                found = [path for path, length in zip(found, shared, strict=True) if length == longest]
            # If cat/1.jpg is missing, dog/1.jpg must not stand in for it.
            if (parent := _key(folders[-1])) in self._folders:
                found = [path for path in found if parent in _keys_of(path.rpartition("/")[0])]
        if len(found) > 1:
            found = self._within(stem, found, {_key(other) for other in other_cells if other})
        if len(found) > 1:
            ends = {path: path.rpartition("/")[2] for path in found}
            exact = [path for path, end in ends.items() if name in (end, end.rpartition(".")[0])]
            found = exact or [path for path, end in ends.items() if _folded(end) == _folded(name)] or found
        return found

    def _stem_in(self, cell: str) -> str | None:
        name = cell.replace("\\", "/").rpartition("/")[2]
        for spelling in (name, _from_address(name)) if "%" in name or "?" in name else (name,):
            whole = _folded(spelling)
            bare, _, ending = whole.rpartition(".")
            # An extension, or a number saved as 12.0.
            stems = [whole, bare if ending.isalpha() or ending == "0" else whole]
            if any(suffix in whole for suffix in IMAGE_SUFFIXES):
                stems.insert(0 if whole.endswith(IMAGE_SUFFIXES) else 1, _stem(whole))
            if (stem := next(filter(self._by_stem.__contains__, stems), None)) is not None:
                return stem
        unprefixed = [_UPLOAD_PREFIX.sub("", stem) for stem in stems if _UPLOAD_PREFIX.match(stem)]
        found = [*filter(self._by_stem.__contains__, unprefixed), *map(self._renamed.get, stems + unprefixed)]
        return next(filter(None, found), None)

    @cached_property
    def _renamed(self) -> dict[str, str]:
        """What a tool makes of a stem -> that stem, if no other comes out the same.

        A spreadsheet drops the zeros of 007. A server adds its prefix, and keeps only the plain characters.
        """
        stems = defaultdict(list)
        for stem in self._by_stem:
            plain = re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))
            unpadded = stem.lstrip("0") or "0" if stem.isdecimal() else stem
            for renamed in {plain, unpadded, _UPLOAD_PREFIX.sub("", stem)} - {stem}:
                stems[renamed].append(stem)
        return {renamed: found[0] for renamed, found in stems.items() if len(found) == 1}

    @cached_property
    def _folders(self) -> set[str]:
        return {
            key for folder in {path.rpartition("/")[0] for path in self.paths} for key in _keys_of(folder)
        }

    def _within(self, stem: str, found: list[str], keys: set[str]) -> list[str]:
        """Those of `found` that lie in every folder of `keys` that any of them lies in; else all."""
        if len(found) == 1:
            return found
        if len(found) <= _FEW or found is not self._namesakes[stem]:
            index = _by_folder(found)
        elif stem in self._by_folder:
            index = self._by_folder[stem]
        else:
            index = self._by_folder[stem] = _by_folder(found)
        keys = {key for key in keys if key in index}
        fewest = min((index[key] for key in keys), key=len, default=[])
        return [path for path in fewest if keys <= _keys_of(path.rpartition("/")[0])] or found


class Images:
    """The images under a folder. It is listed only when a table's paths do not work as they stand."""

    def __init__(self, root: Path, paths: list[str] | None = None) -> None:
        self.root = root
        self.were_listed = bool(paths)
        self._paths = paths
        self._finders: dict[tuple[str, str | None], Finder] = {}

    @property
    def paths(self) -> list[str]:
        if self._paths is None:
            self._paths = list(walk(self.root))
        return self._paths

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        """Each folder -> the images in it, at any depth."""
        under = defaultdict(list)
        for path in self.paths:
            folder = path
            while folder:
                folder = folder.rpartition("/")[0]
                under[folder].append(path)
        return dict(under)

    @cached_property
    def by_folder_name(self) -> dict[str, list[str]]:
        under: dict[str, list[str]] = {}
        for folder in filter(None, self.by_folder):
            under.setdefault(folder.rpartition("/")[2], []).extend(self.by_folder[folder])
        return under

    def release(self) -> None:
        """Frees what only matching needs."""
        self._finders.clear()

    def relative(self, path: str) -> str:
        return portable(path).removeprefix(f"{self.root.as_posix()}/")

    def finder(self, folder: str, split: str | None = None) -> Finder:
        """Of the images in `folder` or, if it has none, in the nearest above it; perhaps of one split's folders."""
        while folder and folder not in self.by_folder:
            folder = folder.rpartition("/")[0]
        if (folder, split) not in self._finders:
            paths = self.by_folder.get(folder, [])
            if split:
                paths = [path for path in paths if split in _keys_of(path.rpartition("/")[0])]
            self._finders[folder, split] = Finder(paths)
        return self._finders[folder, split]


def _stem(name: str) -> str:
    parts = _EXTENSION.fullmatch(name)
    return name if parts is None else parts[1] or parts[2] or ""


def _folded(name: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def _from_address(name: str) -> str:
    """The file's name in `a%20b.jpg?token=1`, or in Label Studio's `?d=folder%2Fa.jpg`."""
    return re.split(r"[/\\]", unquote(name.removeprefix("?d=").partition("?")[0]))[-1]


_key = lru_cache(maxsize=4096)(class_key)


@lru_cache(maxsize=4096)
def _keys_of(folder: str) -> frozenset[str]:
    """What a cell may call each level of a folder: by its name, or by the split that it mentions."""
    names = folder.split("/") if folder else []
    return frozenset(filter(None, (*map(_key, names), *map(split_mentioned, names))))


def _by_folder(paths: list[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for path in paths:
        for key in _keys_of(path.rpartition("/")[0]):
            index[key].append(path)
    return index


def _shared_ending(ours: list[str], theirs: list[str]) -> int:
    pairs = zip(reversed(ours), reversed(theirs), strict=False)
    return len(list(takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs)))
