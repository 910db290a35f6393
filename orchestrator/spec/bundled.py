"""Finds specs: a user's file, or one that ships with the program."""

import glob
import os
from collections.abc import Collection
from importlib import resources
from pathlib import Path

from widin.core.errors import InputError, suggest

FOLDER = Path(str(resources.files("search_spaces")))
PAPERS = "papers"


def bundled_names() -> list[str]:
    return sorted(path.stem for folder in (FOLDER, FOLDER / PAPERS) for path in folder.glob("*.yaml"))


def bundled_spec(name: str) -> Path:
    """With or without `search_spaces/` and `.yaml`."""
    file = f"{name.removesuffix('.yaml')}.yaml"
    found = [*filter(Path.is_file, [FOLDER / file.removeprefix("search_spaces/"), FOLDER / PAPERS / file])]
    if Path(name).is_absolute() or not found:
        raise InputError(f"'{name}' is neither a file nor a bundled spec. {suggest(name, bundled_names())}")
    return found[0]


def locate(name: str, beside: Path, reading: Collection[Path] = ()) -> Path:
    """The user's copy of a bundled spec wins, except in itself: `auto.yaml` may say `extends: auto`."""
    given, with_suffix = (
        Path(os.path.normpath(beside.absolute() / os.path.expanduser(file)))
        for file in (name, f"{name}.yaml")
    )
    if given.is_file():
        return given
    return with_suffix if with_suffix.is_file() and with_suffix not in reading else bundled_spec(name)


def is_bundled(spec: Path) -> bool:
    """Also true of an unchanged copy, as in the folder that `ray job submit` uploads."""
    shipped = FOLDER.rglob(glob.escape(spec.name))
    return FOLDER.name in spec.parts[-3:] and any(spec.read_bytes() == file.read_bytes() for file in shipped)
