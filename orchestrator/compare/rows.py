"""Trains each row of the comparison over seeds, and scores it on the test images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from orchestrator.compare.batching import train_together
from orchestrator.errors import needed
from orchestrator.plan import PLAIN
from orchestrator.records import Curves, TrialRecord, ranked
from orchestrator.results import BEST
from orchestrator.runtime.threads import side_by_side
from orchestrator.session import Session
from widin.data import ImageSet, Index
from widin.methods import METHODS
from widin.recipe import Recipe
from widin.scoring import Model, Scores, score
from widin.selection import exam_of
from widin.settings import is_within
from widin.stages import Runner

AFTER_A_FAILED_ROW = (
    "The trials are kept. Run again, with other `compare` or `resources` settings if need be."
)


@dataclass(frozen=True)
class Repeat:
    recipe: Recipe
    model: Model
    scores: Mapping[str, Scores]
    """By domain."""
    curves: Curves


@dataclass(frozen=True)
class Row:
    changes: Mapping[str, Any]
    """To the spec, by dotted key."""
    repeats: Sequence[Repeat]


def held_out_sets(index: Index) -> dict[str, ImageSet]:
    found = {domain: index.select(domain, "test") for domain in (index.source, *index.targets)}
    return {domain: images for domain, images in found.items() if len(images)}


def winning_changes(session: Session, trials: list[TrialRecord]) -> dict[str, Any]:
    """The best trial's parameters and, where the spec averages, those of the next best on the same tower."""
    spec, (best, *others) = session.plan.spec, ranked(trials)
    if spec.search.average == 1:
        return dict(best.params)
    winner, own = spec.recipe.with_values(best.params), spec.space.own
    alike = (one for one in others if winner.shares_tower_with(spec.recipe.with_values(one.params)))
    members = [
        {key: own[key] for key in best.params} | one.params
        for one, _ in zip(alike, range(spec.search.average - 1), strict=False)
    ]
    return best.params | ({"blend.average_with": members} if members else {})


def train_rows(session: Session, winner: Mapping[str, Any]) -> dict[str, Row]:
    plan = session.plan
    tests, seeds = held_out_sets(plan.index), plan.spec.compare.seeds
    # Where the search chose the encoders, the baselines get them too.
    encoders = {key: value for key, value in winner.items() if is_within(key, ["encoders"])}
    rows = {
        name: row if name in plan.spec.compare.rows else {**row, **encoders}
        for name, row in plan.rows.items()
    }

    def repeat(recipe: Recipe) -> Repeat:
        pipeline = session.pipeline(callers=seeds * (1 + len(rows)))
        model = session.fit(recipe, pipeline)
        return Repeat(recipe, model, _score_tests(pipeline, model, tests), pipeline.curves())

    def train(name: str) -> Row:
        with needed(f"The comparison's row '{name}'", AFTER_A_FAILED_ROW):
            changes = winner if name == BEST else {**rows[name], **_tuned(session, rows[name])}
            return Row(changes, side_by_side(repeat, over_seeds(changes)))

    def over_seeds(changes: Mapping[str, Any]) -> list[Recipe]:
        return [plan.spec.recipe.with_values({"seed": plan.spec.seed + i, **changes}) for i in range(seeds)]

    if any(step.workers > 1 for step in plan.spec.recipe.with_values(winner).steps()):
        with needed(f"The comparison's row '{BEST}'", AFTER_A_FAILED_ROW):
            train_together(session, over_seeds(winner))

    names = [BEST, *rows]
    return dict(zip(names, side_by_side(train, names), strict=True))


def _score_tests(runner: Runner, model: Model, tests: Mapping[str, ImageSet]) -> dict[str, Scores]:
    if model.by_domain:
        told = {domain: replace(model, head=model.by_domain[domain]) for domain in tests}
        return {domain: score(runner, told[domain], [exam_of(images)])[0] for domain, images in tests.items()}
    return (
        dict(zip(tests, score(runner, model, [*map(exam_of, tests.values())]), strict=True)) if tests else {}
    )


def _tuned(session: Session, row: Mapping[str, Any]) -> dict[str, Any]:
    """The best of the method's own grid, by the search's rule, for the keys that the row leaves open."""
    plan = session.plan
    recipe = plan.spec.recipe.with_values({**row, "cropping": PLAIN["cropping"]})
    grid = {key: values for key, values in METHODS[recipe.method].tuning.items() if key not in row}
    if not grid or not plan.exams:
        return {}
    cells = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def merit(cell: Mapping[str, Any]) -> tuple[float, float]:
        pipeline = session.pipeline(callers=len(cells))
        judgement = plan.rule.judge(pipeline, session.fit(recipe.with_values(cell), pipeline), plan.exams)
        return judgement.objective, -judgement.loss

    merits = side_by_side(merit, cells)
    return cells[merits.index(max(merits))]
