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
from widin.core.graph import Computation
from widin.core.pictures import Chained, Pictures
from widin.fitting.lab import Lab
from widin.methods.ensemble import Ensemble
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
    began += plan.document.download_seconds
    end = began + 60 * plan.spec.search.time_limit_minutes
    labs = _with_most_views(session)
    speeds = {name: _images_a_second(session, lab) for name, lab in labs.items()}
    cheapest_first = sorted(speeds, key=lambda name: -speeds[name])
    start = time.time() - began

    def closing(encoders: int) -> float:
        return start * (CLOSING_STARTS + STARTS_AN_ENCODER * encoders)

    def spare_seconds(encoders: int) -> float:
        return max(0, end - time.time() - closing(encoders) - SEARCH_STARTS * start)

    def affordable(names: list[str]) -> float:
        def seconds(share: float) -> float:
            part = replace(plan, index=sampled(plan.index, share))
            return sum(_unseen(session, part, labs[name]) / speeds[name] for name in names)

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
            _embed_ahead(session, labs[waiting[0]], least, images)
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


def _with_most_views(session: Session) -> dict[str, Lab]:
    """For each candidate, the lab that embeds the most."""
    by_views = sorted(session.plan.variants, key=lambda variant: variant.restyle.train_views)
    searched = "candidate" in session.plan.spec.search.space
    return {
        str(variant.candidate) * searched: Ensemble(variant, session.task).labs[0] for variant in by_views
    }


def _images_a_second(session: Session, lab: Lab) -> float:
    """On the whole cluster."""
    share = session.placement.share(1, heavy=True)
    return speed_of(session, lab).images_a_second * session.placement.capacity.slots(share.cpus, share.gpus)


def _needed(session: Session, plan: Plan, lab: Lab) -> Pictures:
    sample = replace(lab, task=replace(lab.task, train=plan.index.of_sources("train")))
    validation = [eval_set.pictures for eval_set in (*plan.eval_sets.values(), *plan.calibration_sets)]
    return Chained(
        [
            Computation(session.pipeline())(sample.training_pictures),
            *validation,
            *held_out_sets(plan.index).values(),
        ]
    )


def _new(session: Session, lab: Lab, pictures: Pictures) -> int:
    tower = off_main_thread(lambda: Computation(session.pipeline())(lab.tower))
    return PictureStage(session.store, EMBED, {"tower": tower}).count_new(pictures)


def _unseen(session: Session, plan: Plan, lab: Lab) -> int:
    """How many passes of an image through the tower the plan still needs."""
    pictures = _needed(session, plan, lab)
    if lab.recipe.align.mode == "finetune":  # A step forwards and backwards costs about three passes.
        images = len(plan.index.of_sources("train"))
        return len(pictures) + 3 * lab.recipe.align.epochs_for(images) * images
    return _new(session, lab, pictures)


def _embed_ahead(session: Session, lab: Lab, share: float, images: float) -> None:
    """Begins on an encoder that does not fit into one run, so that a later run can take it on."""
    if lab.recipe.align.mode == "finetune":
        return
    # A little over the share, since a sample's size is rounded.
    plan = replace(session.plan, index=sampled(session.plan.index, min(1, 1.05 * share)))
    pictures, runner = _needed(session, plan, lab), session.pipeline()
    count = bisect_right(
        range(1, len(pictures) + 1), images, key=lambda n: _new(session, lab, pictures.take(range(n)))
    )
    if count:
        off_main_thread(lambda: embed(runner, Computation(runner)(lab.tower), [pictures.take(range(count))]))
