"""Runs stages through the store: what is stored is reused, and the rest goes to a launcher."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from orchestrator.errors import IN_STAGE, StorageError
from orchestrator.stages.store import Journal, StageStore, StoredTensors
from orchestrator.storage.records import Curves
from widin.core.stage import Context, Stage, Tensors, under

Watcher = Callable[[Sequence["Job"], int], AbstractContextManager[object]]
"""Shows jobs while they run, given their number of workers."""


@dataclass(frozen=True)
class Job:
    """One stage on one set of inputs. It travels to wherever it runs."""

    stage: Stage
    key: str
    inputs: Mapping[str, Any]
    store: StageStore
    checkpoint_seconds: float

    def execute(self, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        # A retried task may find its work done. Ranks cannot ask: they might get different answers.
        if world_size == 1 and self.store.get(self.key) is not None:
            return
        started = time.monotonic()
        journal = Journal(self.store.folder(self.key), self.checkpoint_seconds)
        context = (
            Context(device, 0, world_size, journal.report, journal)
            if rank == 0
            else Context(device, rank, world_size)
        )
        output = self.stage.compute(context, **self.inputs)
        if rank == 0:
            self.store.put(self.key, output, time.monotonic() - started)


class Launcher(Protocol):
    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        """Returns when every job's output is in the store."""


@dataclass(frozen=True)
class InProcess:
    """For a process that holds its own CPU or GPU."""

    device: torch.device

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        for job in jobs:
            job.execute(self.device)


_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass
class Pipeline:
    """The runner of a sweep. It remembers the stages that it was asked for."""

    store: StageStore
    launcher: Launcher
    checkpoint_seconds: float
    watch: Watcher = lambda jobs, workers: nullcontext()
    used: dict[str, StoredTensors] = field(default_factory=dict)
    _latest: dict[str, Tensors] = field(default_factory=dict)

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        output = self._obtain(stage, [inputs], workers)[0]
        self._latest[stage.name] = output
        return output

    def run_each(self, stage: Stage, jobs: Sequence[Mapping[str, Any]]) -> list[Tensors]:
        return self._obtain(stage, jobs, 1)

    def curves(self) -> Curves:
        """By `stage/name`. Where a stage ran several times, as at each rung, the last run's."""
        return {
            f"{stage}/{name}": list(enumerate(values.tolist(), start=1))
            for stage, output in self._latest.items()
            for name, values in under("curve", output).items()
        }

    def _obtain(self, stage: Stage, inputs: Sequence[Mapping[str, Any]], workers: int) -> list[Tensors]:
        jobs = [Job(stage, stage.key(one), one, self.store, self.checkpoint_seconds) for one in inputs]
        wanted = {job.key: job for job in jobs if job.key not in self.used}
        with ExitStack() as held:
            # Threads that need the same stage wait for one of them. Sorted, so that they cannot deadlock.
            for key in sorted(wanted):
                held.enter_context(_locks[key])
            found = {key: self.store.get(key) for key in wanted}
            if missing := [wanted[key] for key, output in found.items() if output is None]:
                try:
                    with self.watch(missing, workers):
                        self.launcher.launch(missing, workers)
                except Exception as error:
                    error.add_note(f"{IN_STAGE} '{stage.name}'.")
                    raise
        for key, output in found.items():
            if (output := self.store.get(key) if output is None else output) is None:
                raise StorageError(f"{self.store.folder(key)} was written but cannot be read back.")
            self.used[key] = output
        return [self.used[job.key] for job in jobs]
