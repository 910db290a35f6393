"""Trains each row of the comparison over seeds, and scores it on the test images."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from orchestrator.compare.batching import train_together
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import side_by_side
from orchestrator.storage.records import Curves, TrialRecord, ranked
from orchestrator.storage.results import BEST
from widin.core.errors import InputError
from widin.core.settings import is_within
from widin.core.stage import Runner
from widin.data import ImageSet, Index
from widin.evaluation.selection import eval_set_of
from widin.methods import METHODS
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
    if not members:
        return dict(best.params)
    # Each trial was scored together with the heads that the spec itself averages it with.
    heads = [trial | extra for trial in ({}, *members) for extra in ({}, *spec.blend.average_with)]
    return best.params | {"blend.average_with": heads[1:]}


def train_rows(session: Session, winner: Mapping[str, Any], trials: Sequence[TrialRecord]) -> dict[str, Row]:
    plan = session.plan
    tests, seeds = held_out_sets(plan.index), plan.spec.compare.seeds

    def repeat(recipe: Recipe) -> Repeat:
        pipeline = session.pipeline(callers=seeds * (1 + len(plan.rows)))
        model = session.fit(recipe, pipeline)
        return Repeat(recipe, model, _score_tests(pipeline, model, tests), pipeline.curves())

    def train(name: str) -> Row:
        with needed(f"The comparison's row '{name}'", AFTER_A_FAILED_ROW):
            changes = winner if name == BEST else _settled(session, name, winner, trials)
            return Row(changes, side_by_side(repeat, over_seeds(changes)))

    def over_seeds(changes: Mapping[str, Any]) -> list[Recipe]:
        first = plan.spec.recipe.with_values(changes)
        return [first.with_values({"seed": first.seed + i}) for i in range(seeds)]

    if any(step.workers > 1 for step in plan.spec.recipe.with_values(winner).steps()):
        with needed(f"The comparison's row '{BEST}'", AFTER_A_FAILED_ROW):
            train_together(session, over_seeds(winner))

    names = [BEST, *plan.rows]
    return dict(zip(names, side_by_side(train, names), strict=True))


def _score_tests(runner: Runner, model: Model, tests: Mapping[str, ImageSet]) -> dict[str, Scores]:
    if model.by_domain:
        told = {domain: replace(model, head=model.by_domain[domain]) for domain in tests}
        return {
            domain: score(runner, told[domain], [eval_set_of(images)])[0] for domain, images in tests.items()
        }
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
        k: one for k, one in METHODS[recipe.method].tuning.items() if k not in row
    }
    if name not in spec.compare.rows:
        row |= _inherited(session, recipe, winner)
        reads_prompts = any("prompts.use" in step.keys for step in recipe.steps())
        if reads_prompts and "prompts.use" in spec.search.space:
            used = (
                one.params.get("prompts.use", spec.prompts.use) for one in trials if one.state != "failed"
            )
            grid["prompts.use"] = list(dict.fromkeys(used))
    if not grid or not session.plan.eval_sets:
        return row
    return row | _best_cell(session, spec.recipe.with_values({**row, "cropping": PLAIN["cropping"]}), grid)


def _inherited(session: Session, baseline: Recipe, winner: Mapping[str, Any]) -> dict[str, Any]:
    """As much of the winner's towers and alignment as the baseline can work with."""
    for sections in (["encoders", "align"], ["encoders"]):
        chosen = {key: value for key, value in winner.items() if is_within(key, sections)}
        with suppress(InputError):
            baseline.with_values(chosen).check(session.task)
            return chosen
    return {}


def _best_cell(session: Session, recipe: Recipe, grid: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    plan = session.plan
    cells = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def merit(cell: Mapping[str, Any]) -> tuple[float, float]:
        pipeline = session.pipeline(callers=len(cells))
        validation = plan.rule.validate(
            pipeline, session.fit(recipe.with_values(cell), pipeline), plan.eval_sets
        )
        return validation.objective, -validation.loss

    merits = side_by_side(merit, cells)
    return cells[merits.index(max(merits))]
