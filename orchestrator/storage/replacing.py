"""Replaces several files as one, where only single files can be written whole.

The successors are written to a draft folder. One small file then says that the draft is whole. Before that,
a stop leaves the old files. After it, whoever opens the folder next completes the switch.
"""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.errors import StorageError
from orchestrator.storage.place import Place, in_parallel
from widin.core.signals import uninterrupted

DRAFTS, SWITCH = ".next", "switch.json"


def new_draft(folder: Place) -> Place:
    """For the holder of the folder's lease."""
    complete_switch(folder)
    (folder / DRAFTS).remove()
    return folder / DRAFTS / uuid.uuid4().hex[:12]


def switch(folder: Place, draft: Place, last: str, outdated: Iterable[str]) -> None:
    """The draft's files take their places in `folder`, with `last` after the others. Then the outdated ones go."""
    plan = {"draft": draft.name, "files": [*draft.files()], "last": last, "outdated": [*outdated]}

    def commit() -> None:
        (folder / DRAFTS / SWITCH).write(json.dumps(plan))
        complete_switch(folder)
        (folder / DRAFTS).remove()

    uninterrupted(commit)


def complete_switch(folder: Place) -> None:
    """Several may do this at once. A file that is not found means that another has finished."""
    with suppress(FileNotFoundError):
        plan = json.loads((folder / DRAFTS / SWITCH).read())
        draft, names = folder / DRAFTS / plan["draft"], [plan["draft"], *plan["files"], *plan["outdated"]]
        if any(part in ("", ".", "..") for name in names for part in name.split("/")):
            return  # It leads out of the folder, so no switch wrote it.
        for some in ({*plan["files"]} - {plan["last"]}, [plan["last"]]):
            in_parallel(lambda name: (folder / name).write((draft / name).read()), some)
        in_parallel(lambda name: (folder / name).remove(), plan["outdated"])
        (folder / DRAFTS / SWITCH).remove()


def complete_switch_if_writable(folder: Place) -> None:
    """For a reader, whose storage may be read-only."""
    with suppress(StorageError):
        complete_switch(folder)
