"""Trains each row of the comparison over seeds, and scores it on the test images."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from orchestrator.compare.batching import train_together
from orchestrator.compare.winner import Winner
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import side_by_side
from orchestrator.storage.records import Curves, TrialRecord
from orchestrator.storage.results import BEST
from widin.core.errors import InputError
from widin.core.settings import is_within
from widin.core.stage import Runner
from widin.data import ImageSet, Index
from widin.evaluation.selection import eval_set_of
from widin.methods import method_named
from widin.methods.recipe import PLAIN, Recipe
from widin.model.scoring import Model, Scores, score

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
    found = {domain: index.select(domain, "test") for domain in index.domains}
    return {domain: images for domain, images in found.items() if len(images)}


def train_rows(session: Session, winner: Winner, trials: Sequence[TrialRecord]) -> dict[str, Row]:
    """Baselines run on the best single encoder and, where the winner mixes several, on each other one too."""
    plan = session.plan
    footings = {name: (name, winner.changes) for name in plan.rows} | {
        f"{name} on {other['candidate']}": (name, other)
        for other in winner.others
        for name in plan.rows
        if name not in plan.spec.compare.rows and _inherited(session, name, other)
    }
    tests, seeds, task = held_out_sets(plan.index), plan.spec.compare.seeds, session.final_task

    def repeat(recipe: Recipe) -> Repeat:
        pipeline = session.pipeline(callers=seeds * (1 + len(footings)))
        model = session.fit(recipe, pipeline, task)
        return Repeat(recipe, model, _score_tests(pipeline, model, tests), pipeline.curves())

    def train(name: str) -> Row:
        with needed(f"The comparison's row '{name}'", AFTER_A_FAILED_ROW):
            changes = winner.changes if name == BEST else _settled(session, *footings[name], trials)
            return Row(changes, side_by_side(repeat, over_seeds(changes)))

    def over_seeds(changes: Mapping[str, Any]) -> list[Recipe]:
        first = plan.spec.recipe.with_values(changes)
        return [first.with_values({"seed": first.seed + i}) for i in range(seeds)]

    parts = plan.spec.recipe.with_values(winner.changes).parts
    if any(step.workers > 1 for part in parts for step in part.steps()):
        with needed(f"The comparison's row '{BEST}'", AFTER_A_FAILED_ROW):
            train_together(session, over_seeds(winner.changes))

    names = [BEST, *footings]
    return dict(zip(names, side_by_side(train, names), strict=True))


def _score_tests(runner: Runner, model: Model, tests: Mapping[str, ImageSet]) -> dict[str, Scores]:
    return (
        dict(zip(tests, score(runner, model, [*map(eval_set_of, tests.values())]), strict=True))
        if tests
        else {}
    )


def _settled(
    session: Session, name: str, winner: Mapping[str, Any], trials: Sequence[TrialRecord]
) -> dict[str, Any]:
    """A row, tuned on its method's grid over the keys that it leaves open.

    So that the winner gains nothing but by its method, a baseline also gets the towers and the alignment that
    the search chose, and its own pick of the prompt sets that trials ran on without failing.
    """
    spec, row = session.plan.spec, dict(session.plan.rows[name])
    recipe = spec.recipe.with_values(row)
    grid: dict[str, Sequence[Any]] = {
        k: one for k, one in method_named(recipe.method).tuning.items() if k not in row
    }
    if name not in spec.compare.rows:
        row |= _inherited(session, name, winner)
        reads_prompts = any("prompts.use" in step.keys for step in recipe.steps())
        if reads_prompts and "prompts.use" in spec.search.space:
            used = (
                one.params.get("prompts.use", spec.prompts.use) for one in trials if one.state != "failed"
            )
            grid["prompts.use"] = list(dict.fromkeys(used))
    if not grid or not session.plan.eval_sets:
        return row
    return row | _best_cell(session, spec.recipe.with_values({**row, "cropping": PLAIN["cropping"]}), grid)


def _inherited(session: Session, name: str, winner: Mapping[str, Any]) -> dict[str, Any]:
    """As much of the winner's towers and alignment as the baseline can work with."""
    baseline = session.plan.spec.recipe.with_values(session.plan.rows[name])
    for sections in (["candidate", "encoders", "align"], ["candidate", "encoders"]):
        chosen = {key: value for key, value in winner.items() if is_within(key, sections)}
        with suppress(InputError):
            baseline.with_values(chosen).check(session.task)
            return chosen
    return {}


def _best_cell(session: Session, recipe: Recipe, grid: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    cells = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def merit(cell: Mapping[str, Any]) -> tuple[float, float]:
        validation = session.judge(recipe.with_values(cell), session.pipeline(callers=len(cells)))
        return validation.objective, -validation.loss

    merits = side_by_side(merit, cells)
    return cells[merits.index(max(merits))]
