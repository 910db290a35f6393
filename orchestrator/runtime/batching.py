"""Lets many models share Ray Train jobs: starting one can take longer than its stage does."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread, side_by_side
from widin.core.graph import Computation, Step
from widin.core.stage import Stage


def train_together(session: Session, steps: Iterable[Step], row: str | None = None) -> None:
    """Runs the stages that have several workers. Those of one kind go together, after all that they need."""

    def inputs_of(callers: int, step: Step) -> dict[str, Any]:
        return Computation(session.pipeline(callers, row)).inputs_of(step)

    rounds: dict[tuple[int, Stage, int], list[Step]] = defaultdict(list)
    for step in (step for step in steps if step.workers > 1):
        rounds[len(step.steps), step.stage, step.workers].append(step)
    for (_, stage, workers), alike in sorted(rounds.items(), key=lambda item: item[0][0]):
        jobs = side_by_side(partial(inputs_of, len(alike)), alike)
        off_main_thread(partial(session.pipeline(row=row).run_each, stage, jobs, workers))
