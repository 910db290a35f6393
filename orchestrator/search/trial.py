"""One trial, as it runs in a Tune actor."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import torch

from orchestrator.errors import StorageError, reason
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.placement import Share
from orchestrator.spec.space import Params
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.activity import Board
from orchestrator.storage.records import TrialRecord
from widin.core.devices import is_out_of_memory
from widin.core.graph import Computation
from widin.data.images import UnreadableImageError
from widin.evaluation.selection import Selection
from widin.fitting.lab import Task
from widin.methods.ensemble import Ensemble
from widin.model.scoring import EvalSet, Model
from widin.recipe.ensemble import EnsembleSettings

if TYPE_CHECKING:
    from orchestrator.spec.plan import Plan

log = logging.getLogger(__name__)


class Starved(Exception):
    """A trial ran out of memory on a GPU that it shared."""


@dataclass(frozen=True)
class TrialKit:
    """All that trials are given. Unless the rule is the oracle, it holds no test image and no test label."""

    settings: EnsembleSettings
    starts: Sequence[Params]
    task: Task
    selection: Selection
    eval_sets: Mapping[str, EvalSet]
    store: StageStore
    checkpoint_seconds: float
    place: Share | Dispatcher
    """What the trial holds, or, where it holds nothing, how it reaches the cluster."""
    board: Board | None = None

    @classmethod
    def of(cls, plan: "Plan", task: Task, store: StageStore, place: Share | Dispatcher) -> Self:
        seconds = plan.spec.resources.checkpoint_seconds
        return cls(
            plan.spec.ensemble, plan.spec.starts, task, plan.selection, plan.eval_sets, store, seconds, place
        )

    def run(self, record: TrialRecord) -> TrialRecord:
        """To its end, past every rung."""
        *_, finished = self.progress(record)
        return finished

    def progress(self, record: TrialRecord) -> Generator[TrialRecord, None, None]:
        """Gives the record at each rung, and then the finished one. To prune the trial, close it."""
        place, board = self.place, self.board and replace(self.board, trial=record.number)
        with (
            nullcontext(InProcess(place.occupy(), place.gpus))
            if isinstance(place, Share)
            else place.with_own_workers()
        ) as launcher:
            pipeline = Pipeline(self.store, launcher, self.checkpoint_seconds, board=board)
            finished = yield from self._rungs(record, pipeline)
        yield finished

    def _rungs(self, record: TrialRecord, pipeline: Pipeline) -> Generator[TrialRecord, None, TrialRecord]:
        def validate(fit: Callable[[Task], Model]) -> None:
            if self.eval_sets:
                found = self.selection.judge(pipeline, fit, self.task, self.eval_sets)
                handicap = 0 if record.params in self.starts else self.selection.noise(found.objective)
                record.objective = found.objective - handicap
                record.loss = found.loss
                record.metrics = found.metrics
            else:
                fit(self.task)
            record.curves, record.stages = pipeline.curves(), list(pipeline.used)

        try:
            ensemble = Ensemble(self.settings.with_values(record.params), self.task)
            ensemble.check()
            for epoch, model in ensemble.rungs().items():
                validate(lambda _, model=model: Computation(pipeline)(model))  # type: ignore[misc]
                record.rungs[epoch] = record.objective or 0
                yield record.model_copy(deep=True)
            validate(lambda task: replace(ensemble, task=task).fit(pipeline))
        except StorageError:
            raise
        except UnreadableImageError as error:
            # It was readable when it was indexed, so this is no trial's fault.
            raise StorageError(str(error)) from error
        except Exception as error:
            if is_out_of_memory(error) and isinstance(self.place, Share) and 0 < self.place.gpus < 1:
                raise Starved from error
            # After a CUDA error, every later trial in this process would fail. Tune replaces one that raises.
            if isinstance(error, torch.AcceleratorError) and isinstance(self.place, Share):
                raise
            log.exception("Trial %d failed", record.number)
            return record.failed(reason(error))
        return record.model_copy(update={"state": "complete"})
