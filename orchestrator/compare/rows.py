"""Trains each row of the comparison over seeds, and scores it on the test images."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestrator.compare.winner import Winner
from orchestrator.errors import needed
from orchestrator.runtime.batching import train_together
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import side_by_side
from orchestrator.spec.space import cells_of
from orchestrator.storage.records import TrialRecord
from orchestrator.storage.results import BEST
from widin.core.errors import InputError
from widin.core.settings import is_within
from widin.methods.ensemble import Ensemble
from widin.model.scores import Scores
from widin.model.scoring import EvalSet, Model, score
from widin.recipe.ensemble import PLAIN

AFTER_A_FAILED_ROW = (
    "The trials are kept. Run again, with other `compare` or `resources` settings if need be."
)


@dataclass(frozen=True)
class Repeat:
    ensemble: Ensemble
    model: Model
    scores: Mapping[str, Scores]
    """By domain."""


@dataclass(frozen=True)
class Row:
    changes: Mapping[str, Any]
    """To the spec, by dotted key."""
    repeats: Sequence[Repeat]


def train_rows(session: Session, winner: Winner, trials: Sequence[TrialRecord]) -> dict[str, Row]:
    """Baselines run on the best single encoder and, where the winner mixes several, on each other one too."""
    plan, chosen = session.plan, winner.changes(session.plan.spec)
    footings: dict[str, tuple[str, Mapping[str, Any]]] = {name: (name, chosen) for name in plan.rows} | {
        f"{name} on {other['candidate']}": (name, other)
        for other in winner.further_encoders
        for name in plan.rows
        if name not in plan.spec.compare.rows and _inherited(session, name, other)
    }
    tests = {domain: EvalSet.of(images) for domain, images in plan.index.test_sets().items()}
    seeds, task = plan.spec.compare.seeds, plan.final_task(session.task)

    def repeat(name: str, ensemble: Ensemble) -> Repeat:
        pipeline = session.pipeline(callers=seeds * (1 + len(footings)), row=name)
        model = ensemble.fit(pipeline)
        scores = score(pipeline, model, [*tests.values()]) if tests else []
        return Repeat(ensemble, model, dict(zip(tests, scores, strict=True)))

    def train(name: str) -> Row:
        with needed(f"The comparison's row '{name}'", AFTER_A_FAILED_ROW):
            changes = chosen if name == BEST else _settled(session, *footings[name], trials)
            return Row(changes, side_by_side(partial(repeat, name), over_seeds(changes)))

    def over_seeds(changes: Mapping[str, Any]) -> list[Ensemble]:
        first = plan.spec.ensemble.with_values(changes)
        return [Ensemble(first.with_values({"seed": first.seed + i}), task) for i in range(seeds)]

    with needed(f"The comparison's row '{BEST}'", AFTER_A_FAILED_ROW):
        train_together(session, (step for ensemble in over_seeds(chosen) for step in ensemble.steps), BEST)
    names = [BEST, *footings]
    return dict(zip(names, side_by_side(train, names), strict=True))


def _settled(
    session: Session, name: str, winner: Mapping[str, Any], trials: Sequence[TrialRecord]
) -> dict[str, Any]:
    """A row, tuned on its method's grid over the keys that it leaves open.

    So that the winner gains nothing but by its method, a baseline also gets the towers and the alignment that
    the search chose, and its own pick of the prompt sets that trials ran on without failing.
    """
    spec, row = session.plan.spec, dict(session.plan.rows[name])
    settings, grid = spec.ensemble.with_values(row), session.plan.tuning_of(name)
    if name not in spec.compare.rows:
        row |= _inherited(session, name, winner)
        reads_prompts = "prompts.use" in Ensemble(settings, session.task).model.depends_on
        if reads_prompts and "prompts.use" in spec.search.space:
            used = (
                trial.params.get("prompts.use", spec.prompts.use)
                for trial in trials
                if trial.state != "failed"
            )
            grid["prompts.use"] = list(dict.fromkeys(used))
    if not grid or not session.plan.eval_sets:
        return row
    uncropped, cells = spec.ensemble.with_values({**row, "cropping": PLAIN["cropping"]}), cells_of(grid)

    def merit(cell: Mapping[str, Any]) -> tuple[float, float]:
        validation = session.judge(uncropped.with_values(cell), session.pipeline(len(cells), name))
        return validation.objective, -validation.loss

    merits = side_by_side(merit, cells)
    return row | cells[merits.index(max(merits))]


def _inherited(session: Session, name: str, winner: Mapping[str, Any]) -> dict[str, Any]:
    """As much of the winner's towers and alignment as the baseline can work with."""
    baseline = session.plan.spec.ensemble.with_values(session.plan.rows[name])
    for sections in (["candidate", "encoders", "align"], ["candidate", "encoders"]):
        chosen = {key: value for key, value in winner.items() if is_within(key, sections)}
        with suppress(InputError):
            Ensemble(baseline.with_values(chosen), session.task).check()
            return chosen
    return {}
