"""Fits a sweep into `search.time_limit_minutes`: it times its stages, and takes on what there is time for."""

import math
import time
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.cost.estimate import CLOSING_STARTS, SEARCH_STARTS, STARTS_AN_ENCODER, Estimator, estimating
from orchestrator.cost.work import Work, planned_work
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.plan import Plan
from orchestrator.stages.per_picture import PictureStage
from orchestrator.storage.records import SweepFolder
from orchestrator.sweep.scope import Scope, sampled, source_lead
from widin.core.graph import Computation
from widin.core.pictures import Chained, Pictures
from widin.fitting.lab import Lab
from widin.methods.ensemble import Ensemble
from widin.model.towers import EMBED, embed

SHARES = [0.98**step for step in reversed(range(600))]
LEAST_TO_ADD = 10
"""Another encoder is worth a smaller sample while that keeps this many training images a class."""


@dataclass(frozen=True)
class Schedule:
    scope: Scope = field(default_factory=Scope)
    last_trial: float = math.inf
    """When the last trial may begin, in seconds since 1970."""
    one_seed: bool = False
    """Whether the comparison has no time for more."""


def schedule(session: Session, sweep: SweepFolder, began: float, earlier: Scope | None) -> Schedule:
    """`earlier` is what the stored trials ran on. The scope is never less than that."""
    with estimating(session) as estimator:
        return _schedule(session, estimator, sweep, began, earlier)


def _schedule(
    session: Session, estimator: Estimator, sweep: SweepFolder, began: float, earlier: Scope | None
) -> Schedule:
    plan = session.plan
    assert plan.spec.search.time_limit_minutes is not None
    began += plan.document.download_seconds
    end = began + 60 * plan.spec.search.time_limit_minutes
    labs = _with_most_views(session)
    speeds = {name: estimator.images_a_second(lab) for name, lab in labs.items()}
    cheapest_first = sorted(speeds, key=lambda name: -speeds[name])
    start = time.time() - began
    shortest, all_seeds = (_training(session, sweep, seeds) for seeds in (1, plan.spec.compare.seeds))
    estimator.seconds(all_seeds)  # Timing the stages takes time too.

    def training(works: list[Work], names: list[str], share: float) -> float:
        theirs = [work for work in works if names == [""] or str(work.candidate) in names]
        return estimator.seconds(theirs, min(1, share * source_lead(plan.index)))

    def needed_for(works: list[Work], names: list[str], share: float) -> float:
        part = replace(plan, index=sampled(plan.index, share))
        embedding = sum(
            _unseen(session, labs[name], _needed(session, part, labs[name])) / speeds[name] for name in names
        )
        return embedding + training(works, names, share)

    def closing(encoders: int) -> float:
        return start * (CLOSING_STARTS + STARTS_AN_ENCODER * encoders)

    def spare_seconds(encoders: int) -> float:
        return max(0, end - time.time() - closing(encoders) - SEARCH_STARTS * start)

    def affordable(names: list[str]) -> float:
        seconds = partial(needed_for, shortest, names)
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
    taken = [name for name in cheapest_first if name not in scope.left_out]
    one_seed = scope != Scope() or (
        training(all_seeds, taken, 1) > training(shortest, taken, 1)
        and needed_for(all_seeds, taken, 1) > spare_seconds(len(taken))
    )
    # After the last trial has begun, it and the comparison train, and the test images are embedded.
    later = [work for work in (shortest if one_seed else all_seeds) if work.phase != "shared"]
    tests = Chained([*sampled(plan.index, scope.share).test_sets().values()])
    testing = sum(_unseen(session, labs[name], tests) / speeds[name] for name in taken)
    return Schedule(
        scope, end - closing(len(taken)) - testing - training(later, taken, scope.share), one_seed
    )


def _training(session: Session, sweep: SweepFolder, seeds: int) -> list[Work]:
    """The costly stages of one trial and of the comparison, and what fine-tuned towers embed."""
    plan = session.plan
    if not any(step.stage.costly for step in plan.steps):
        return []
    spec = plan.spec.model_copy(update={"compare": plan.spec.compare.model_copy(update={"seeds": seeds})})
    works = planned_work(replace(plan, spec=spec), session.task, sweep, slots=1, most_trials=1)
    return [
        work
        for work in works
        if work.step.stage.costly or (work.step.stage == EMBED and work.lab.tower.steps)
    ]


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


def _needed(session: Session, plan: Plan, lab: Lab) -> Pictures:
    sample = replace(
        lab, task=replace(lab.task, train=plan.index.of_sources("train", *["val"] * plan.refits))
    )
    validation = [eval_set.pictures for eval_set in (*plan.eval_sets.values(), *plan.calibration_sets)]
    training = Computation(session.pipeline())(sample.training_pictures)
    return Chained([training, *validation, *plan.index.test_sets().values()])


def _new(session: Session, lab: Lab, pictures: Pictures) -> int:
    tower = off_main_thread(lambda: Computation(session.pipeline())(lab.tower))
    return PictureStage(session.store, EMBED, {"tower": tower}).count_new(pictures)


def _unseen(session: Session, lab: Lab, pictures: Pictures) -> int:
    """What a tower embeds after fine-tuning is counted with that."""
    return 0 if lab.tower.steps or not len(pictures) else _new(session, lab, pictures)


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
