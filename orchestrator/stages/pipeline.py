"""Runs stages through the store: what is stored is reused, and the rest goes to a launcher."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch

from orchestrator.errors import IN_STAGE, StorageError
from orchestrator.stages.claims import claimed
from orchestrator.stages.outputs import StoredTensors, Validated
from orchestrator.stages.per_picture import JOIN, PictureStage
from orchestrator.stages.reporting import reported
from orchestrator.stages.store import Journal, StageStore
from orchestrator.storage.activity import Activity, Board
from orchestrator.storage.place import Place
from orchestrator.storage.records import Curves
from widin.core.devices import true_fp32
from widin.core.hashing import digest_of
from widin.core.stage import VALIDATION, Context, Stage, Tensors, curve_epochs, under
from widin.core.stage_ids import describe
from widin.plugins import data_files

Watcher = Callable[[Sequence["Job"], int], AbstractContextManager[object]]
"""Shows jobs while they run, given their number of workers."""


@dataclass(frozen=True)
class Job:
    """One stage on one set of inputs. It travels to wherever it runs."""

    stage: Stage
    id: str
    inputs: Mapping[str, Any]
    store: StageStore
    checkpoint_seconds: float
    board: Board | None = None
    gpus: float = 0
    """That each of its workers holds."""

    def execute(self, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        # Ranks might get different answers, so their pipeline claims for them. A brief stage costs less than a claim.
        unclaimed = world_size > 1 or self.stage.brief
        with nullcontext(True) if unclaimed else claimed(self.store, self.id, workers=1) as needed:
            if needed:
                with self._reporting(Context(device, rank, world_size, may_fork=True)) as context:
                    self._compute(context)

    @contextmanager
    def _reporting(self, context: Context) -> Iterator[Context]:
        if self.board is None or self.stage.brief:
            yield context
            return
        activity = Activity(
            stage=self.stage.name,
            id=self.id,
            trial=self.board.trial,
            row=self.board.row,
            seed=self.inputs.get("seed"),
            rank=context.rank,
            workers=context.world_size,
            gpus=self.gpus,
            began=time.time(),
        )
        with reported(self.board, activity, context.device) as report:
            yield replace(context, report=report)

    def _compute(self, context: Context) -> None:
        started = time.monotonic()
        journal = Journal(self.store.folder(self.id), self.checkpoint_seconds)
        context = replace(context, checkpoints=journal if context.rank == 0 else None)
        with true_fp32, data_files.recorded() as read:
            output = dict(self.stage.compute(context, **self.inputs))
        if context.rank == 0:
            points = {name: output.pop(f"{VALIDATION}/{name}").tolist() for name in under(VALIDATION, output)}
            curves = {name: line for name, line in points.items() if np.isfinite(line).all()}
            validation = Validated(images=_validated_on(self.inputs), curves=curves) if curves else None
            self.store.put(self.id, output, time.monotonic() - started, validation, read)
            journal.clear()


def _validated_on(inputs: Mapping[str, Any]) -> str:
    return digest_of(describe(inputs.get(VALIDATION)))[:16]


class Launcher(Protocol):
    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        """Returns when every job's output is in the store."""


@dataclass(frozen=True)
class InProcess:
    """For a process that holds its own CPU or GPU."""

    device: torch.device
    gpus: float = 0

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        for job in jobs:
            replace(job, gpus=self.gpus).execute(self.device)


_in_hand: dict[tuple[Place, str], threading.Event] = {}
_dividing: defaultdict[Place, threading.Lock] = defaultdict(threading.Lock)


@contextmanager
def _shared_out(storage: Place, stage_ids: Iterable[str]) -> Iterator[list[str]]:
    """Gives the ids that no other thread has in hand, and afterwards waits for the threads that had the rest."""
    done = threading.Event()
    takers = {stage_id: _in_hand.setdefault((storage, stage_id), done) for stage_id in stage_ids}
    mine = [stage_id for stage_id, taker in takers.items() if taker is done]
    try:
        yield mine
    finally:
        for stage_id in mine:
            del _in_hand[storage, stage_id]
        done.set()
    for taker in takers.values():
        taker.wait()


@dataclass
class Pipeline:
    """The runner of a sweep. It remembers the stages that it was asked for."""

    store: StageStore
    launcher: Launcher
    checkpoint_seconds: float
    watch: Watcher = lambda jobs, workers: nullcontext()
    board: Board | None = None
    used: dict[str, StoredTensors] = field(default_factory=dict)
    last_curves: dict[str, Curves] = field(default_factory=dict)
    """By stage."""

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        (output,) = self._obtain(stage, [inputs], workers)
        curves = {
            name: list(zip(curve_epochs(output), values.tolist(), strict=True))
            for name, values in under("curve", output).items()
        }
        if output.validation and output.validation.images == _validated_on(inputs):
            for name, line in output.validation.curves.items():
                # A stage that goes on from a rung has only its own epochs.
                earlier = self.last_curves.get(stage.name, {}).get(f"val_{name}", [])
                curves[f"val_{name}"] = [point for point in earlier if point[0] < line[0][0]] + line
        self.last_curves[stage.name] = curves
        return output

    def run_each(self, stage: Stage, jobs: Sequence[Mapping[str, Any]], workers: int = 1) -> list[Tensors]:
        return list(self._obtain(stage, jobs, workers))

    def curves(self) -> Curves:
        """By `stage/name`. Where a stage ran several times, as at each rung, the last run's."""
        return {
            f"{stage}/{name}": line
            for stage, lines in self.last_curves.items()
            for name, line in lines.items()
        }

    def _obtain(self, stage: Stage, inputs: Sequence[Mapping[str, Any]], workers: int) -> list[StoredTensors]:
        jobs = [
            Job(stage, stage.id(given), given, self.store, self.checkpoint_seconds, self.board)
            for given in inputs
        ]
        outputs = self._outputs_of(jobs, workers)
        return [self._for_todays_files(*done, workers) for done in zip(jobs, outputs, strict=True)]

    def _for_todays_files(self, job: Job, output: StoredTensors, workers: int) -> StoredTensors:
        """Which files a plug-in reads is known only once it has run. Where they have changed, they enter a new id."""
        earlier = None
        # Equal changes twice running are of files that only the workers can see.
        while (changes := data_files.changed(output.data_files)) and changes != earlier:
            self.used.pop(job.id, None)
            job, earlier = replace(job, id=f"{job.stage.name}-{digest_of(job.id, changes)[:24]}"), changes
            (output,) = self._outputs_of([job], workers)
        return output

    def _outputs_of(self, jobs: Sequence[Job], workers: int) -> list[StoredTensors]:
        by_id, outputs = {job.id: job for job in jobs}, dict(self.used)
        while wanted := [stage_id for stage_id in by_id if stage_id not in outputs]:
            with _shared_out(self.store.storage, wanted) as mine:
                outputs |= {
                    stage_id: output
                    for stage_id in mine
                    if (output := self.store.remembered(stage_id)) is not None
                }
                if unknown := [by_id[stage_id] for stage_id in mine if stage_id not in outputs]:
                    outputs |= self._find_or_compute(unknown, workers)
        self.used |= {stage_id: outputs[stage_id] for stage_id in by_id}
        return [outputs[job.id] for job in jobs]

    def _find_or_compute(self, jobs: Sequence[Job], workers: int) -> dict[str, StoredTensors]:
        found = self.store.get_each(job.id for job in jobs)
        if not jobs[0].stage.per_picture:
            return found | self._launch([job for job in jobs if job.id not in found], workers)
        alike: defaultdict[Place, list[Job]] = defaultdict(list)
        for job in jobs:
            alike[PictureStage(self.store, job.stage, job.inputs).listings.folder].append(job)
        for some in alike.values():
            found |= self._assemble(some, found)
        return found

    def _assemble(self, jobs: Sequence[Job], found: Mapping[str, StoredTensors]) -> dict[str, StoredTensors]:
        """For jobs that differ only in their pictures: computes the pictures that are new, and joins each set."""
        first, sets = jobs[0], {job.id: job.inputs["pictures"] for job in jobs}
        stage = PictureStage(self.store, first.stage, first.inputs)
        stage.ensure_listed({stage_id: pictures for stage_id, pictures in sets.items() if stage_id in found})
        if not (
            missing := {stage_id: pictures for stage_id, pictures in sets.items() if stage_id not in found}
        ):
            return {}
        # Sets may overlap, so a thread must see what the one before it computed.
        with _dividing[stage.listings.folder]:
            division = stage.divide(missing)
            shards = [
                replace(first, id=stage_id, inputs=inputs) for stage_id, inputs in division.shards.items()
            ]
            parts = division.stored | self._launch(shards, 1)
        joins = [
            replace(first, stage=JOIN, id=stage_id, inputs=division.origins[stage_id].join_inputs(parts))
            for stage_id in missing
            if stage_id not in parts
        ]
        return {stage_id: parts[stage_id] for stage_id in missing if stage_id in parts} | self._launch(
            joins, 1
        )

    def _launch(self, jobs: Sequence[Job], workers: int) -> dict[str, StoredTensors]:
        # In order, so that two pipelines cannot each wait for the other's claim.
        stage_ids = sorted(job.id for job in jobs)
        with ExitStack() as claims:
            if workers > 1:
                needed = [
                    stage_id
                    for stage_id in stage_ids
                    if claims.enter_context(claimed(self.store, stage_id, workers))
                ]
                jobs = [job for job in jobs if job.id in needed]
            if jobs:
                try:
                    with self.watch(jobs, workers):
                        self.launcher.launch(jobs, workers)
                except Exception as error:
                    error.add_note(f"{IN_STAGE} '{jobs[0].stage.name}'.")
                    raise
        outputs = self.store.get_each(stage_ids, verify=False)
        if lost := [stage_id for stage_id in stage_ids if stage_id not in outputs]:
            raise StorageError(f"{self.store.folder(lost[0])} was written but cannot be read back.")
        return outputs
