"""Finds specs: a user's file, or one that ships with the program.

A spec in `search_spaces/papers/` is also known as if it lay in `search_spaces/` itself.
"""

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
    path = _existing(FOLDER / f"{name.removeprefix('search_spaces/').removesuffix('.yaml')}.yaml")
    if Path(name).is_absolute() or path is None:
        raise InputError(f"'{name}' is neither a file nor a bundled spec. {suggest(name, bundled_names())}")
    return path


def locate(name: str, beside: Path, reading: Collection[Path] = ()) -> Path:
    """The user's copy of a bundled spec wins, except in itself: `auto.yaml` may say `extends: auto`."""
    given, with_suffix = (
        _existing(Path(os.path.normpath(beside.absolute() / os.path.expanduser(one))))
        for one in (name, f"{name}.yaml")
    )
    return given or (with_suffix if with_suffix and with_suffix not in reading else bundled_spec(name))


def is_bundled(spec: Path) -> bool:
    """Also true of an unchanged copy, as in the folder that `ray job submit` uploads."""
    shipped = FOLDER.rglob(glob.escape(spec.name))
    return FOLDER.name in spec.parts[-3:] and any(spec.read_bytes() == file.read_bytes() for file in shipped)


def home_of(spec: Path) -> Path:
    """The folder that the paths in a spec start from."""
    return spec.parents[1] if spec.parent.parts[-2:] == (FOLDER.name, PAPERS) else spec.parent


def _existing(path: Path) -> Path | None:
    places = [path, path.parent / PAPERS / path.name] if path.parent.name == FOLDER.name else [path]
    return next((one for one in places if one.is_file()), None)
