"""Runs what all trials share on the whole cluster, and then the trials."""

from dataclasses import replace
from functools import partial
from itertools import chain

from orchestrator.errors import needed
from orchestrator.runtime.batching import train_together
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.placement import Share
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread, side_by_side
from orchestrator.search.ledger import Ledger
from orchestrator.search.pace import too_few_trials
from orchestrator.search.slots import trial_slots
from orchestrator.search.trial import TrialKit
from orchestrator.spec.collapse import as_failures, nothing_learnt
from widin.core.graph import Computation, Step
from widin.methods.ensemble import Ensemble
from widin.model.scoring import detections
from widin.model.towers import embed
from widin.recipe.ensemble import EnsembleSettings


def run_shared_stages(session: Session) -> None:
    plan, pipeline = session.plan, session.pipeline()
    # These stages can take hours, after which the advice would come too late.
    if warning := too_few_trials(plan.spec, plan.trials, trial_slots(plan, session.placement)):
        session.display.warn(warning)
    pictures = [eval_set.pictures for eval_set in plan.eval_sets.values()]
    folds = [] if plan.fine_tunes else plan.selection.folds
    # Folds draw on one set of embeddings.
    task = replace(session.task, train=plan.index.of_sources("train", "val")) if folds else session.task
    tasks = [task.on(fold.train) for fold in folds] or [task]

    def compute_all(steps: list[Step]) -> None:
        compute = Computation(session.pipeline(len(tasks)))
        for step in steps:
            compute(step)

    def unsearched(ensemble: Ensemble) -> list[Step]:
        return [step for step in ensemble.steps if not plan.is_searched(step)]

    def run_for(settings: EnsembleSettings) -> None:
        # Trials that differ in their encoders or views still come in a few kinds, each embedded here once.
        ensemble, compute = Ensemble(settings, task), Computation(pipeline)
        for lab in ensemble.labs:
            if not any(step.stage.costly and plan.is_searched(step) for step in lab.tower.steps):
                training = [compute(lab.training_pictures)] * (lab.embeddings in ensemble.steps)
                embed(pipeline, compute(lab.tower), *([images] for images in (*training, *pictures)))
        if (cropping := settings.cropping).guide == "detector" and cropping.passes == "multi":
            detector = session.task.detectors[cropping.detector]
            detections(pipeline, detector, cropping.queries(session.task.names), pictures)
        shared = [unsearched(Ensemble(settings, part)) for part in tasks]
        # What the refit will need joins the folds' Train job, which costs less than starting another.
        refit = unsearched(ensemble) if folds and plan.refits else []
        train_together(session, chain(*shared, refit))
        side_by_side(compute_all, shared)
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
    workers, heavy = plan.needs_of_a_trial()

    def kit_for(place: Share | Dispatcher) -> TrialKit:
        return replace(TrialKit.of(plan, session.task, session.store, place), board=session.board)

    stored = {number for number, record in ledger.records.items() if record.finished}
    while ledger.waiting:
        ledger.slots, ledger.crowded = trial_slots(plan, placement), False
        concurrency = min(ledger.slots, trial_slots(plan, placement, ledger.waiting))
        session.display.say(f"Search: {ledger.waiting} trial(s) to run, {concurrency} at a time")
        share = placement.share(concurrency, 1, heavy)
        with session.workers.standing_aside():
            if plan.spec.search.space:
                run_trials(
                    ledger, kit_for(Dispatcher(placement, concurrency) if workers > 1 else share), concurrency
                )
            elif record := ledger.begin():
                # The only trial's stages have run already, and a Tune actor would take seconds to start.
                run_alone = partial(kit_for(Dispatcher(placement)).run, record)
                ledger.end(off_main_thread(run_alone))
        if not ledger.crowded:
            break
        placement = placement.roomier_than(share)
        gpus = placement.settings.gpus_per_worker
        session.display.warn(
            f"A trial ran out of GPU memory. It runs again, and trials now take {gpus:g} of a GPU."
        )
    for record in as_failures(plan, ledger.records.values()):
        if record.number not in stored:
            ledger.amend(record)
    for warning in nothing_learnt(plan, ledger.records.values()):
        session.display.warn(warning)
