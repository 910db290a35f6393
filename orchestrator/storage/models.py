"""Saved models in a storage, on a disk or in a bucket. It needs no Ray."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import widin
from orchestrator.storage.place import Place, in_parallel
from widin.core.hashing import file_digest

if TYPE_CHECKING:
    from widin.model.classifier import Classifier


@contextmanager
def loaded(
    model: str, precision: Literal["fp32", "bf16", "int8"] | None, device: str | None = None
) -> Iterator["Classifier"]:
    place = Place.parse(model)
    with tempfile.TemporaryDirectory(prefix="widin-model-") as scratch:
        if place.local is None:
            with suppress(FileNotFoundError):  # Loading says what is missing.
                copy_model(
                    place / "model" if (place / "sweep.json").exists() else place, Place.parse(scratch)
                )
        yield widin.load(place.local or scratch, device, precision=precision)


def copy_model(model: Place, destination: Place) -> None:
    """One whole model, even while a successor takes its place."""
    from widin.model.description import DESCRIPTION
    from widin.model.folder import parts_listed

    def copy(name: str) -> None:
        if (file := (model / name).local) is not None:
            (destination / name).share(file)
        else:
            (destination / name).write((model / name).read())

    description, copied = (model / DESCRIPTION).read(), None
    while description != copied:
        parts = parts_listed(description)
        with suppress(FileNotFoundError):
            in_parallel(copy, [name for name in model.files() if name.partition("/")[0] in parts])
        description, copied = (model / DESCRIPTION).read(), description
    (destination / DESCRIPTION).write(description)


@contextmanager
def storing(model: Place, described_in: Place, storage: Place) -> Iterator[Path]:
    """Gives a folder to save a model in. Its files then go beside their predecessors, and its description last.

    They are named by their contents, so only the description needs a draft. What another sweep has is shared.
    """
    from orchestrator.storage.scratch import scratch_folder  # Windows can load a model, and lacks this.
    from widin.model.description import DESCRIPTION

    def store(name: str) -> None:
        for twin in storage.local.glob(f"sweeps/*/model*/{escape(name)}") if storage.local else ():
            with suppress(OSError):
                if file_digest(twin) == digests[name]:
                    return (model / name).share(twin)
        return (model / name).share(saved / name)

    with scratch_folder() as scratch:
        yield (saved := scratch / "model")
        digests = json.loads(description := (saved / DESCRIPTION).read_bytes())["files"]
        in_parallel(store, digests)
        (described_in / DESCRIPTION).write(description)
