"""A CSV or Parquet table with the columns `path` and `label`, and optionally `domain` and `split`."""

from collections.abc import Iterator
from pathlib import Path

from widin.core.errors import InputError
from widin.data.files import is_listed_clutter, portable
from widin.data.listing import ONLY_DOMAIN, Entry, Listing, split_named
from widin.data.names import class_key
from widin.data.settings import DataSettings
from widin.data.tables import check_columns, column_names, parquet_file, read_csv

_KEY = "data.root"
_USUAL_NAMES = ("manifest.csv", "manifest.tsv", "manifest.parquet")
_NEEDED = ("path", "label")


def read(config: DataSettings) -> Listing:
    file = _find(config.location())
    entries: dict[str, Entry] = {}
    repeats = 0
    notes: list[str] = []
    for place, row in _rows(file, notes):
        if empty := [name for name in (*_NEEDED, "domain") if row.get(name) == ""]:
            raise InputError(f"{place}: the {empty[0]} is empty. Fill it in, or remove the row.", key=_KEY)
        domain = row.get("domain") or config.source or ONLY_DOMAIN
        entry = Entry(portable(row["path"]), domain, row["label"], split_named(row.get("split", ""), place))
        if is_listed_clutter(entry.path):
            continue
        first = entries.setdefault(entry.path, entry)
        if first is not entry:
            if _described(first) != _described(entry):
                raise InputError(
                    f"{place}: {entry.path} is also listed with another label, domain or split. Keep one.",
                    key=_KEY,
                )
            repeats += 1
    if not entries:
        raise InputError(f"{file} lists no images.", key=_KEY)
    if repeats:
        notes.append(f"Rows of the manifest that repeat another, and count once: {repeats}.")
    root = config.images.absolute() if config.images else file.parent
    return Listing(root, list(entries.values()), notes=notes)


def _described(entry: Entry) -> tuple[str, str, str | None]:
    return class_key(entry.label), class_key(entry.domain), entry.split


def _find(location: Path) -> Path:
    if location.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{location} is a workbook. Save the sheet as 'CSV UTF-8'.", key=_KEY)
    if not location.is_dir():
        return location
    found = [path for path in sorted(location.iterdir()) if path.name.lower() in _USUAL_NAMES]
    if len(found) != 1:
        raise InputError(
            f"{location} should hold just one of {', '.join(_USUAL_NAMES)}. Or let data.root name the file.",
            key=_KEY,
        )
    return found[0]


def _rows(file: Path, notes: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    if file.suffix.lower() != ".parquet":
        for position, (line, row) in enumerate(read_csv(file, _NEEDED, _KEY)):
            if position == 0:
                notes += check_columns(row, _NEEDED, file, _KEY)
            yield f"{file}, line {line}", row
        return
    with parquet_file(file, _KEY) as stored:
        names = stored.schema_arrow.names
        spelled = dict(zip(column_names(names), names, strict=True))
        if not spelled.keys() >= set(_NEEDED):
            raise InputError(f"{file} needs the columns path and label. It has {', '.join(names)}.", key=_KEY)
        notes += check_columns(spelled, _NEEDED, file, _KEY)
        wanted = [name for name in (*_NEEDED, "domain", "split") if name in spelled]
        table = stored.read([spelled[name] for name in wanted]).rename_columns(wanted)
        columns = [column.cast("string").fill_null("").to_pylist() for column in table.columns]
    for number, cells in enumerate(zip(*columns, strict=True), 1):
        if any(cells):
            yield f"{file}, row {number}", dict(zip(wanted, map(str.strip, cells), strict=True))
