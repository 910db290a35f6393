"""Lets many models share Ray Train jobs: starting one can take longer than its stage does."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread, side_by_side
from widin.core.graph import Computation, Step
from widin.core.stage import Stage
from widin.methods.ensemble import Ensemble


def train_together(session: Session, ensembles: Sequence[Ensemble], row: str) -> None:
    """Runs the stages that have several workers. Those of one kind go together, after all that they need."""
    rounds: dict[tuple[int, Stage, int], list[Step]] = defaultdict(list)
    for step in (step for ensemble in ensembles for step in ensemble.steps if step.workers > 1):
        rounds[len(step.steps), step.stage, step.workers].append(step)
    for (_, stage, workers), steps in sorted(rounds.items(), key=lambda item: item[0][0]):
        jobs = side_by_side(
            lambda step: Computation(session.pipeline(len(ensembles), row)).inputs_of(step), steps
        )
        off_main_thread(partial(session.pipeline(row=row).run_each, stage, jobs, workers))
