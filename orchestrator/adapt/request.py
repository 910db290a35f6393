"""What a command or a program asks of `adapt`, checked before any work."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from orchestrator.spec.document import Document
from orchestrator.spec.messages import located
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from widin.core.errors import InputError
from widin.core.settings import validated
from widin.data import DataConfig

MOST_ASKED = 2000
"""The page holds every picture, and a browser must hold the page."""


@dataclass(frozen=True)
class Request:
    sweep: SweepFolder
    images: Sequence[Path]
    output: Place
    labels: Sequence[Path]
    ask: int | None
    accuracy: float | None
    shares: str | None
    assignments: Sequence[str]
    precision: Literal["fp32", "bf16"] | None
    address: str | None
    tracking_uri: str

    def __post_init__(self) -> None:
        if not self.images:
            raise InputError("Name at least one image or folder to adapt to.")
        if self.ask is not None and not (isinstance(self.ask, int) and 1 <= self.ask <= MOST_ASKED):
            raise InputError(f"--ask takes a whole number from 1 to {MOST_ASKED}, and not {self.ask!r}.")
        if self.accuracy is not None and not (
            isinstance(self.accuracy, int | float) and 1 < self.accuracy < 100
        ):
            raise InputError(
                f"--accuracy takes a percentage above 1 and below 100, such as 95, and not {self.accuracy!r}."
            )
        if self.shares not in (None, "training"):
            raise InputError(f"--shares takes only 'training', and not {self.shares!r}.")

    def table_settings(self) -> DataConfig:
        """How to read the tables of labels. The sweep's own `data.relabel` holds for them too."""
        document = Document()
        for assignment in self.assignments:
            if not assignment.strip().startswith(("data.columns", "data.relabel")):
                raise InputError(f"adapt reads only data.columns and data.relabel, and not {assignment}.")
            document.set(assignment)
        with located(document):
            given = validated("data", DataConfig, document.tree.get("data", {}))
        stored: Mapping[Any, Any] = {}
        with suppress(FileNotFoundError, YAMLError, KeyError, TypeError):
            stored = YAML(typ="safe").load((self.sweep / "spec.yaml").read())["data"]["relabel"]
        return given.model_copy(update={"relabel": DataConfig(relabel=dict(stored)).relabel | given.relabel})


def as_paths(given: Any) -> list[Path]:
    paths = (
        [given] if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable) else list(given)
    )
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"adapt takes the paths of files and folders, and not {type(path).__name__}.")
        if "://" in os.fspath(path):
            raise InputError(f"{path} is not on a disk. Copy or mount the images and the labels there.")
    return [Path(path).expanduser() for path in paths]
