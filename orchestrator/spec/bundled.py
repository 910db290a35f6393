"""Finds specs: a user's file, or one that ships with the program."""

import os
from collections.abc import Collection
from importlib import resources
from pathlib import Path

from widin.core.errors import InputError, suggest

FOLDER = Path(str(resources.files("search_spaces")))


def bundled_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def bundled_spec(name: str) -> Path:
    """With or without `search_spaces/` and `.yaml`."""
    path = FOLDER / f"{name.removeprefix('search_spaces/').removesuffix('.yaml')}.yaml"
    if Path(name).is_absolute() or not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a bundled spec. {suggest(name, bundled_names())}")
    return path


def locate(name: str, beside: Path, reading: Collection[Path] = ()) -> Path:
    """The user's copy of a bundled spec wins, except in itself: `auto.yaml` may say `extends: auto`."""
    given, with_suffix = (
        Path(os.path.normpath(beside.absolute() / os.path.expanduser(one))) for one in (name, f"{name}.yaml")
    )
    if given.is_file():
        return given
    return with_suffix if with_suffix.is_file() and with_suffix not in reading else bundled_spec(name)
