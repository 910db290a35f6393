"""Runs what all trials share on the whole cluster, and then the trials."""

from dataclasses import replace
from functools import partial

from orchestrator.errors import needed
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.search.ledger import Ledger
from orchestrator.search.pace import too_few_trials
from orchestrator.search.trial import TrialKit
from orchestrator.spec.plan import Plan
from widin.core.graph import Computation
from widin.methods.ensemble import Ensemble
from widin.model.scoring import detections
from widin.model.towers import embed
from widin.recipe.ensemble import EnsembleSettings


def run_shared_stages(session: Session) -> None:
    plan, pipeline = session.plan, session.pipeline()
    # These stages can take hours, after which the advice would come too late.
    if warning := too_few_trials(plan.spec, plan.trials, _slots(session)):
        session.display.warn(warning)
    pictures = [eval_set.pictures for eval_set in plan.eval_sets.values()]

    def run_for(settings: EnsembleSettings) -> None:
        # Trials that differ in their encoders or views still come in a few kinds, each embedded here once.
        ensemble, compute = Ensemble(settings, session.task), Computation(pipeline)
        for lab in ensemble.labs:
            if not any(step.stage.costly and plan.is_searched(step) for step in lab.tower.steps):
                training = [compute(lab.training_pictures)] * (lab.embeddings in ensemble.steps)
                embed(pipeline, compute(lab.tower), *([images] for images in (*training, *pictures)))
        if (cropping := settings.cropping).guide == "detector" and cropping.passes == "multi":
            detector = session.task.detectors[cropping.detector]
            detections(pipeline, detector, cropping.queries(session.task.names), pictures)
        for step in ensemble.steps:
            if not plan.is_searched(step):
                compute(step)
        if plan.eval_sets and not plan.spec.search.space:
            session.judge(settings, pipeline)

    def what_it_embeds(ensemble: Ensemble) -> str:
        keys = {key.partition(".")[0] for lab in ensemble.labs for key in lab.embeddings.depends_on}
        return ensemble.settings.model_dump_json(include=keys - {"align"} | {"cropping"}) + str(
            ensemble.labs[0].uses_text
        )

    distinct = {what_it_embeds(ensemble): ensemble for ensemble in reversed(plan.searched)}
    for ensemble in distinct.values():
        with needed("Work that every trial needs", "Finished stages are kept."):
            off_main_thread(partial(run_for, ensemble.settings))


def run_search(session: Session, ledger: Ledger) -> None:
    from orchestrator.search.tuner import run_trials

    plan, placement = session.plan, session.placement
    workers, heavy = _needs_of_a_trial(plan)
    ledger.slots = _slots(session)
    concurrency = max(1, min(ledger.slots, ledger.waiting))
    session.display.say(f"Search: {ledger.waiting} trial(s) to run, {concurrency} at a time")
    place = Dispatcher(placement, concurrency) if workers > 1 else placement.share(concurrency, 1, heavy)
    kit = TrialKit.of(plan, session.task, session.store, place)
    with session.workers.standing_aside():
        if plan.spec.search.space:
            run_trials(ledger, kit, concurrency)
        elif record := ledger.begin():
            # The only trial's stages have run already, and a Tune actor would take seconds to start.
            alone = replace(kit, place=Dispatcher(placement))
            ledger.end(off_main_thread(lambda: alone.run(record, at_rung=lambda _: None)))


def _needs_of_a_trial(plan: Plan) -> tuple[int, bool]:
    """Its number of workers, and whether each takes a whole GPU."""
    steps = [step for ensemble in plan.searched for step in ensemble.steps if plan.is_searched(step)]
    return max((step.workers for step in steps), default=1), any(
        step.stage.heavy and step.stage.costly for step in steps
    )


def _slots(session: Session) -> int:
    room = session.placement.at_once(*_needs_of_a_trial(session.plan))
    return max(1, min(session.plan.spec.search.concurrency or room, room))
