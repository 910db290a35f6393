"""Fits a sweep into `search.time_limit_minutes`: it measures the encoders, and takes on what there is time for."""

import time
from bisect import bisect_right
from dataclasses import dataclass, replace

from orchestrator.compare.rows import held_out_sets
from orchestrator.compare.speed import speed_of
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.plan import Plan
from orchestrator.stages.per_picture import PictureStage
from orchestrator.sweep.scope import Scope, sampled, source_lead
from widin.core.pictures import Chained, Pictures
from widin.methods.recipe import Recipe
from widin.model.towers import EMBED, embed

SHARES = [0.98**step for step in reversed(range(600))]
LEAST_TO_ADD = 10
"""Another encoder is worth a smaller sample while that keeps this many training images a class."""
# In units of the command's own start, which shows how fast this machine imports, loads and starts processes.
SEARCH_STARTS, CLOSING_STARTS, STARTS_AN_ENCODER = 0.8, 0.5, 0.2


@dataclass(frozen=True)
class Schedule:
    scope: Scope
    last_trial: float
    """When the last trial may begin, in seconds since 1970."""


def schedule(session: Session, began: float, earlier: Scope | None) -> Schedule:
    """`earlier` is what the stored trials ran on. The scope is never less than that."""
    plan = session.plan
    assert plan.spec.search.time_limit_minutes is not None
    end = began + plan.download_seconds + 60 * plan.spec.search.time_limit_minutes
    recipes = _with_most_views(plan)
    speeds = {name: _images_a_second(session, recipe) for name, recipe in recipes.items()}
    cheapest_first = sorted(speeds, key=lambda name: -speeds[name])
    start = time.time() - began - plan.download_seconds

    def closing(encoders: int) -> float:
        return start * (CLOSING_STARTS + STARTS_AN_ENCODER * encoders)

    def spare_seconds(encoders: int) -> float:
        return max(0, end - time.time() - closing(encoders) - SEARCH_STARTS * start)

    def affordable(names: list[str]) -> float:
        def seconds(share: float) -> float:
            part = replace(plan, index=sampled(plan.index, share))
            return sum(_unseen(session, part, recipes[name]) / speeds[name] for name in names)

        # However short the time, the sweep ends with a model.
        return SHARES[max(0, bisect_right(SHARES, spare_seconds(len(names)), key=seconds) - 1)]

    count, share = 1, affordable(cheapest_first[:1])
    enough = min(1, LEAST_TO_ADD * len(plan.index.classes) / max(1, len(plan.task.train)))
    least = enough / source_lead(plan.index)
    while count < len(speeds) and (more := affordable(cheapest_first[: count + 1])) >= least:
        count, share = count + 1, more
    scope = Scope(left_out=sorted(cheapest_first[count:]), share=share)
    if earlier and not _is_more(scope, earlier):
        scope = earlier
        if waiting := [name for name in cheapest_first if name in scope.left_out]:
            images = spare_seconds(len(speeds) - len(waiting)) * speeds[waiting[0]]
            _embed_ahead(session, recipes[waiting[0]], least, images)
    return Schedule(scope, end - closing(len(speeds) - len(scope.left_out)))


def omissions(whole: Plan, taken: Plan) -> list[str]:
    """What the time limit left out, as sentences."""
    left_out = [name for name in whole.spec.candidates if name not in taken.spec.candidates]
    parts = [f"the encoder {name} ({whole.spec.candidates[name].image})" for name in left_out]
    if unused := len(whole.index.table) - len(taken.index.table):
        parts.append(f"{unused:,} of the {len(whole.index.table):,} images, test images included")
    if taken.spec.compare.seeds < whole.spec.compare.seeds:
        parts.append("all but the first seed of the comparison")
    if not parts:
        return []
    return [
        f"To keep to the time limit, the sweep left out {'; '.join(parts)}. Run it again to take on more."
    ]


def _is_more(scope: Scope, earlier: Scope) -> bool:
    return (-len(scope.left_out), scope.share) > (-len(earlier.left_out), earlier.share)


def _with_most_views(plan: Plan) -> dict[str, Recipe]:
    """For each candidate, the recipe that embeds the most."""
    by_views = sorted(plan.variants, key=lambda one: one.restyle.train_views)
    searched = "candidate" in plan.spec.search.space
    return {str(one.candidate) if searched else "": one for one in by_views}


def _images_a_second(session: Session, recipe: Recipe) -> float:
    """On the whole cluster."""
    share = session.placement.share(1, heavy=True)
    return speed_of(session, recipe).images_a_second * session.placement.capacity.slots(
        share.cpus, share.gpus
    )


def _needed(session: Session, plan: Plan, recipe: Recipe) -> Pictures:
    train = plan.index.of_sources("train")
    lab = recipe.lab(replace(session.task, train=train), session.pipeline())
    validation = [one.pictures for one in (*plan.eval_sets.values(), *plan.calibration_sets)]
    return Chained([*lab.training_pictures, *validation, *held_out_sets(plan.index).values()])


def _new(session: Session, recipe: Recipe, pictures: Pictures) -> int:
    tower = off_main_thread(lambda: recipe.lab(session.task, session.pipeline()).tower)
    return PictureStage(session.store, EMBED, {"tower": tower}).count_new(pictures)


def _unseen(session: Session, plan: Plan, recipe: Recipe) -> int:
    """How many passes of an image through the tower the plan still needs."""
    pictures = _needed(session, plan, recipe)
    if recipe.align.mode == "finetune":  # A step forwards and backwards costs about three passes.
        images = len(plan.index.of_sources("train"))
        return len(pictures) + 3 * recipe.align.epochs_for(images) * images
    return _new(session, recipe, pictures)


def _embed_ahead(session: Session, recipe: Recipe, share: float, images: float) -> None:
    """Begins on an encoder that does not fit into one run, so that a later run can take it on."""
    if recipe.align.mode == "finetune":
        return
    # A little over the share, since a sample's size is rounded.
    plan = replace(session.plan, index=sampled(session.plan.index, min(1, 1.05 * share)))
    pictures, runner = _needed(session, plan, recipe), session.pipeline()
    count = bisect_right(
        range(1, len(pictures) + 1), images, key=lambda n: _new(session, recipe, pictures.take(range(n)))
    )
    if count:
        off_main_thread(
            lambda: embed(runner, recipe.lab(session.task, runner).tower, [pictures.take(range(count))])
        )
