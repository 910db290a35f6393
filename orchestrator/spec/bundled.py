"""Finds specs: a user's file, or one that ships with the program.

A spec in `search_spaces/papers/` is also known as if it lay in `search_spaces/` itself.
"""

import os
from collections.abc import Collection
from importlib import resources
from pathlib import Path

from widin.core.errors import InputError, suggest

FOLDER = Path(str(resources.files("search_spaces")))
PAPERS, EARLIER = "papers", "earlier"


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


def earlier_edition(spec: Path) -> Path:
    """What a bundled spec was in the first release, if it has changed since. Sweeps that it began need that."""
    earlier = FOLDER / EARLIER / spec.name
    return earlier if spec.parent.name == FOLDER.name and earlier.is_file() else spec


def home_of(spec: Path) -> Path:
    """The folder that the paths in a spec start from."""
    return (
        spec.parents[1]
        if spec.parent.parts[-2:] in ((FOLDER.name, PAPERS), (FOLDER.name, EARLIER))
        else spec.parent
    )


def _existing(path: Path) -> Path | None:
    places = [path, path.parent / PAPERS / path.name] if path.parent.name == FOLDER.name else [path]
    return next((one for one in places if one.is_file()), None)
