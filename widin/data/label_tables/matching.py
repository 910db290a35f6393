"""Which column of a table names the images, and which image each row means."""

import posixpath
import re
from array import array
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from widin.core.errors import InputError, suggest
from widin.data.advice import set_option
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.files import IMAGE_SUFFIXES, is_listed_clutter, joined, portable
from widin.data.label_tables.columns import PATH_NAMES, Matched
from widin.data.label_tables.finder import Finder, Images
from widin.data.label_tables.json_records import unnamed
from widin.data.label_tables.table import KEY, Table
from widin.data.listing import SPLIT_NAMES
from widin.data.name_clues import are_serial, is_subject_column
from widin.data.names import some

_SAMPLE = 20
_ROOTED = re.compile(r"/|[A-Za-z]:/|[a-z][a-z0-9]+:/")


class NoMatchError(InputError):
    """The table is whole, and is about something else than these images."""


class Matcher:
    def __init__(self, table: Table, images: Images, config: DataConfig) -> None:
        self.table, self.images, self.config = table, images, config
        beside = table.file.parent
        inside = beside != images.root and beside.is_relative_to(images.root)
        self.folder = beside.relative_to(images.root).as_posix() if inside else ""

    @cached_property
    def finder(self) -> Finder:
        return self.images.finder(self.folder)

    def match(self) -> Matched:
        if not len(self.table):
            fault = NoMatchError if self.table.file.suffix.lower() == ".json" else InputError
            raise fault(f"{self.table.shown} lists no images.", key=KEY)
        names = self._candidates()
        for name in (name for name in names if len(names) == 1 or name.casefold() in PATH_NAMES):
            if (start := self._start_of(name)) is not None:
                return self._as_they_stand(name, start)
        if not (column := self._best(names)):
            return self._by_folder(names)
        if self.table.header_line and self.finder.knows(column) and column.casefold() not in PATH_NAMES:
            return Matcher(self.table.without_header(), self.images, self.config).match()
        start = self._start_of(column)
        return self._by_search(column) if start is None else self._as_they_stand(column, start)

    def _matched(self, column: str, rows: Sequence[int], paths: list[str]) -> Matched:
        table = {field.name: getattr(self.table, field.name) for field in fields(Table)}
        return Matched(**table, given=self.config.columns, path_column=column, rows=rows, paths=paths)

    def _candidates(self) -> list[str]:
        table, given = self.table, self.config.columns.path
        if given is None:
            rank = {name: at for at, name in enumerate(PATH_NAMES)}
            return sorted(table.columns, key=lambda name: rank.get(name.casefold(), len(rank)))
        if table.header_line and given.startswith("column ") and not table.column_called(given):
            self.table = table = table.without_header()
        if not (column := table.column_called(given)):
            message = f"{table.shown} has no column '{given}'. {suggest(given, table.columns)}"
            raise NoMatchError(message, key="data.columns.path")
        return [column]

    def _sample(self, name: str) -> list[str]:
        cells = self.table.columns[name]
        return [cell for cell in cells[:: 1 + len(cells) // _SAMPLE] if cell]

    def _start_of(self, name: str) -> str | None:
        """The folder from which most of the column's paths lead to a file."""
        sample = [self.images.relative(cell) for cell in self._sample(name)]
        elsewhere_too = not (self.images.were_listed or self.config.images)
        for start in dict.fromkeys([self.folder, ""]):
            paths = [
                posixpath.join(start, path) for path in sample if elsewhere_too or not _ROOTED.match(path)
            ]
            if 2 * sum(Path(joined(self.images.root, path)).is_file() for path in paths) > len(sample):
                return start
        return None

    def _as_they_stand(self, column: str, start: str) -> Matched:
        """A relative path that leads nowhere is then a missing image, and no namesake takes its place."""
        rows, paths = self._rows(column), []
        for row in rows:
            cell = portable(self.table.columns[column][row])
            if not _ROOTED.match(cell):
                paths.append(posixpath.normpath(f"{start}/{cell}") if start else cell)
            elif Path(cell).is_file():
                paths.append(self.images.relative(cell))
            else:
                paths.append(self._find(self.finder, column, row))
        return self._matched(column, rows, paths)

    def _rows(self, column: str) -> Sequence[int]:
        cells = enumerate(self.table.columns[column])
        return array(
            "I", (row for row, cell in cells if cell and not is_listed_clutter(cell.replace("\\", "/")))
        )

    def _best(self, names: list[str]) -> str | None:
        merits = {name: merit for name in names if (merit := self._merit(name))}
        best = [name for name, merit in merits.items() if merit == max(merits.values())]
        readings = {tuple(Path(portable(cell)).stem for cell in self._sample(name)) for name in best}
        if len(readings) > 1 and best[0].casefold() not in PATH_NAMES:
            options = " or ".join(set_option("data.columns.path", name) for name in best)
            raise InputError(
                f"In {self.table.described()}, several columns name images. Choose with {options}.",
                key="data.columns.path",
            )
        return best[0] if best else None

    def _merit(self, name: str) -> tuple[bool, bool, int, bool, bool] | None:
        """None if the column does not name images. Row numbers may equal stems by chance, so files outrank them."""
        cells, sample = set(self.table.columns[name]) - {""}, self._sample(name)
        known = sum(map(self.finder.knows, cells))
        are_files = 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in sample) > len(sample)
        most_rows = 2 * known > (len(cells) if are_files else len(self.table))
        if 2 * known <= self.finder.stems and (not most_rows or self._numbers_classes(name)):
            return None
        is_usual = name.casefold() in PATH_NAMES
        return (are_files, are_files and is_usual, known, is_usual, name != unnamed(0)) if known else None

    def _numbers_classes(self, name: str) -> bool:
        """`0,cat` and `1,dog` are not about 0.jpg and 1.jpg."""
        columns, count = self.table.columns, len(self.table)
        counts_up = any(columns[name] == list(map(str, range(first, first + count))) for first in (0, 1))
        all_differ = all(len(set(cells)) == count for cells in columns.values())
        return counts_up and all_differ and not self.table.split

    def _by_search(self, column: str) -> Matched:
        rows, finder = self._rows(column), self._narrowed(column)
        paths = [self._find(finder, column, row) for row in rows]
        cells = self.table.columns[column]
        first_rows: dict[str, int] = {}
        for row, path in zip(rows, paths, strict=True):
            if "/" not in cells[row] and "\\" not in cells[row]:
                continue
            first = first_rows.setdefault(path, row)
            if first != row and len({posixpath.dirname(portable(cells[at])) for at in (first, row)}) > 1:
                raise InputError(
                    f"{self.table.place(row)}: {cells[row]} and {cells[first]} both lead to {path}, so one of "
                    "them is not here. Keep the folders that tell them apart, or remove a row.",
                    key="data.images",
                )
        return self._matched(column, rows, paths)

    def _narrowed(self, column: str) -> Finder:
        """Ids often start again in each split's folder. A table is then about its own split, or about training."""
        has_splits = self.config.columns.split or any(map(self._holds_splits, self.table.columns))
        if has_splits or any("/" in portable(cell) for cell in self._sample(column)):
            return self.finder
        named = self.table.split
        part = self.images.finder(self.folder, named or "train")
        if not part.paths:
            return self.finder
        known = [cell for cell in self.table.columns[column] if self.finder.knows(cell)]
        in_part = sum(map(part.knows, known))
        return part if (2 * in_part > len(known) if named else in_part == len(known)) else self.finder

    def _holds_splits(self, name: str) -> bool:
        cells = filter(None, self.table.columns[name])
        return bool(self._sample(name)) and all(cell.lower() in SPLIT_NAMES for cell in cells)

    def _find(self, finder: Finder, column: str, row: int) -> str:
        cell = self.table.columns[column][row]
        others = (cells[row] for name, cells in self.table.columns.items() if name != column)
        splits = self.config.split_names
        found = finder.find(cell, (splits.get(own) or SPLIT_NAMES.get(own.lower(), own) for own in others))
        if len(found) > 1:
            folders = dict.fromkeys(as_given(self.images.root / path).parent for path in found)
            options = " or ".join(set_option("data.images", folder) for folder in list(folders)[:3])
            fix = f"Name the folder with {options}, or give" if len(folders) > 1 else "Give"
            raise InputError(
                f"{self.table.place(row)}: '{cell}' may be {some(found, 5)}. The columns are "
                f"{some(self.table.columns)}. {fix} whole paths in the column '{column}'.",
                key="data.images",
            )
        return found[0] if found else posixpath.join(self.folder, portable(cell))

    def _by_folder(self, names: list[str]) -> Matched:
        """A row about a slide or a patient is about every image in the folder of that name."""
        folders = self.images.by_folder_name
        for name in names:
            cells = [
                cell if cell in folders else cell.rpartition(".")[0] for cell in self.table.columns[name]
            ]
            named = {cell for cell in cells if cell in folders}
            is_subject = self.config.columns.path or is_subject_column(name) or are_serial(named)
            most = 2 * sum(len(folders[cell]) for cell in named) > len(self.finder.paths)
            if is_subject and most and 2 * len(set(cells)) > len(cells):
                pairs = [(row, path) for row, cell in enumerate(cells) for path in folders.get(cell, ())]
                return self._matched(name, [row for row, _ in pairs], [path for _, path in pairs])
        first = self.table.columns[names[0]][0] if names else ""
        raise NoMatchError(
            f"{self.table.described()} names few or none of the images under {as_given(self.images.root)}: "
            f"it begins with '{first[:100]}'. If its images lie elsewhere, use --set data.images=FOLDER.",
            key=KEY,
        )
