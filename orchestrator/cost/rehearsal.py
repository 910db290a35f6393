"""Runs a few steps of each stage, on inputs of the real sizes, wherever the stage would run."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from orchestrator.stages.pipeline import Launcher, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import Stored
from widin.core.stage import Context, Runner, Stage, Tensors
from widin.training.loop import mean_over_workers

SAMPLE = 8
"""So many pictures are embedded, and then repeated."""
TWICE_SECONDS = 30
"""A shorter rehearsal runs again, to tell what each run takes from what a new process takes."""


class Timing(Stored):
    fixed: float
    """The seconds of a run that do not grow with its length."""
    training: float
    """Those of all its steps."""
    size: int
    """Of its output, in bytes. Where that has a row for each picture, of one row."""
    workers: int = 1
    start: float = 0
    """The further seconds that this launch took: to start processes, load models and store the output."""


def _rehearse(stage: Stage, note: Place, context: Context, **inputs: Any) -> Tensors:
    if stage.per_picture:
        pictures = inputs["pictures"]
        sample = stage.compute(
            context, **inputs | {"pictures": pictures.take(range(min(SAMPLE, len(pictures))))}
        )
        output: Tensors = {
            name: rows[torch.arange(len(pictures)) % len(rows)] for name, rows in sample.items()
        }
        Timing(fixed=0, training=0, size=sum(rows[0].nbytes for rows in output.values())).write(note)
        return output
    runs: list[float] = []
    parts: list[tuple[float, float]] = []
    context = replace(context, rehearsal=lambda taken, whole: parts.append((taken, whole)))
    while len(runs) < 2 and sum(runs) < TWICE_SECONDS:
        parts.clear()
        began = time.perf_counter()
        output = stage.compute(context, **inputs)
        runs.append(mean_over_workers(context, time.perf_counter() - began))
    if context.rank == 0:
        taken, whole = (sum(part[at] for part in parts) for at in (0, 1))
        size = sum(tensor.nbytes for tensor in output.values())
        start = -runs[-1] * len(runs)  # `Rehearsal.run` adds the whole launch's seconds.
        Timing(
            fixed=max(0, runs[-1] - taken), training=whole, size=size, workers=context.world_size, start=start
        ).write(note)
    return output


@dataclass
class Rehearsal(Runner):
    """A runner whose outputs have the right shapes, and are worth nothing. They are kept under `scratch`."""

    scratch: Place
    launcher: Launcher
    timings: dict[str, Timing] = field(default_factory=dict)
    """By a stage's id."""

    def __post_init__(self) -> None:
        self._store = StageStore(self.scratch)

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        stage_id = stage.id(inputs)
        note, began = self.scratch / f"{stage_id}.json", time.perf_counter()
        rehearsed = replace(stage, compute=partial(_rehearse, stage, note), per_picture=False)
        output = Pipeline(self._store, self.launcher, math.inf).run(rehearsed, workers, **inputs)
        if stage_id not in self.timings and (timing := Timing.read(note)):
            timing.start = max(0, timing.start + time.perf_counter() - began)
            self.timings[stage_id] = timing
        return output
