"""Finds specs: a user's file, or one that ships with the program."""

import os
from importlib import resources
from pathlib import Path

from widin.errors import InputError, suggest

FOLDER = Path(str(resources.files("search_spaces")))


def bundled_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def bundled_spec(name: str) -> Path:
    """With or without `search_spaces/` and `.yaml`."""
    path = FOLDER / f"{name.removeprefix('search_spaces/').removesuffix('.yaml')}.yaml"
    if Path(name).is_absolute() or not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a bundled spec. {suggest(name, bundled_names())}")
    return path


def locate(name: str, beside: Path) -> Path:
    given = beside / Path(name).expanduser()
    return Path(os.path.normpath(given.absolute())) if given.is_file() else bundled_spec(name)
