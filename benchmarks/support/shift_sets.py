"""The real shifts at two sizes. Each target is halved: a sweep is scored on one half, and `adapt` sees the other."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import orchestrator
from benchmarks.support.samples import RUNS, SHIFTS
from orchestrator.storage.place import Place
from orchestrator.storage.results import Results

SMALL = {"plant_leaves": (20, 42), "blood_cells": (24, 60), "fruit": (10, 16)}
"""At most this many images a class, of the source and of the whole target."""
DRAWS = {"small": 3, "whole": 1}
"""At each size. One draw of the small size has so few test images that it is mostly noise."""


def auto_sweep(name: str, settings: Sequence[str]) -> Results:
    file = Place.parse(RUNS) / "sweeps" / name / "results.json"
    if not file.exists():
        orchestrator.run_sweep("auto", [*settings, f"name={name}"], storage=RUNS, tracking_uri="none")
    results = Results.read(file)
    assert results is not None
    return results


@dataclass(frozen=True)
class ShiftSet:
    name: str
    size: str
    draw: int = 0

    @property
    def title(self) -> str:
        return f"{self.name}-{self.size}-{self.draw}"

    @property
    def sweep(self) -> Path:
        return RUNS / "sweeps" / self.title

    @property
    def folder(self) -> Path:
        """It holds `data/source`, `data/test` and `pool`, each a folder of classes."""
        return (RUNS / "shifts" / self.title).absolute()

    @property
    def settings(self) -> list[str]:
        return [f"data.root={self.folder / 'data'}", "data.source=source"]

    def swept(self) -> Self:
        self._link()
        auto_sweep(self.title, self.settings)
        return self

    def _link(self) -> None:
        root, source = SHIFTS[self.name]
        (target,) = (domain for domain in root.iterdir() if domain.is_dir() and domain.name != source)
        of_source, of_target = SMALL[self.name] if self.size == "small" else (None, None)
        parts = {
            "data/source": (root / source, slice(of_source)),
            "data/test": (target, slice(0, of_target, 2)),
            "pool": (target, slice(1, of_target, 2)),
        }
        for part, (domain, chosen) in parts.items():
            for label in domain.iterdir():
                (folder := self.folder / part / label.name).mkdir(parents=True, exist_ok=True)
                for file in sorted(label.iterdir(), key=self._shuffled)[chosen]:
                    if not (folder / file.name).exists():
                        (folder / file.name).symlink_to(file)

    def _shuffled(self, file: Path) -> str:
        return hashlib.sha256(f"{self.draw or ''}{file.name}".encode()).hexdigest()
