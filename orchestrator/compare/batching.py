"""Lets many recipes share Ray Train jobs: starting one can take longer than its stage does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread, side_by_side
from orchestrator.stages.pipeline import Job, Pipeline
from widin.methods.recipe import Recipe


class _NeedsWorkers(Exception):
    def __init__(self, job: Job, workers: int) -> None:
        self.job, self.workers = job, workers


@dataclass(frozen=True)
class _SingleWorkerOnly:
    session: Session
    callers: int

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        if workers > 1:
            raise _NeedsWorkers(jobs[0], workers)
        _launch(self.session, jobs, workers, self.callers)


def train_together(session: Session, recipes: Sequence[Recipe]) -> None:
    """Stores the recipes' stages in rounds: each goes as far as its next Train job, and those run together."""
    launcher = _SingleWorkerOnly(session, len(recipes))

    def next_job(recipe: Recipe) -> _NeedsWorkers | None:
        try:
            pipeline = Pipeline(session.store, launcher, session.plan.spec.resources.checkpoint_seconds)
            session.fit(recipe, pipeline, session.final_task)
        except _NeedsWorkers as need:
            return need
        return None

    while needs := [need for need in side_by_side(next_job, recipes) if need]:
        stage, workers = needs[0].job.stage, needs[0].workers
        alike = {
            need.job.key: need.job for need in needs if (need.job.stage, need.workers) == (stage, workers)
        }
        off_main_thread(partial(_launch, session, list(alike.values()), workers, 1))


def _launch(session: Session, jobs: Sequence[Job], workers: int, callers: int) -> None:
    with session.display.watching(jobs, workers):
        session.dispatcher(callers).launch(jobs, workers)
