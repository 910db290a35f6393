"""Calibrates the winner on the source, and then measures on the test images how far it can be trusted."""

from dataclasses import asdict, replace

from orchestrator.compare.rows import Repeat
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.storage.results import Trust
from widin.evaluation.calibrating import TOP, calibrate, reliability
from widin.evaluation.folds import out_of_fold, truth_of
from widin.model.calibration import Calibration, Presence
from widin.model.scoring import EvalSet


def calibrated(session: Session, winner: Repeat) -> tuple[Calibration | Presence | None, dict[str, Trust]]:
    if not (sets := session.plan.calibration_sets):
        return None, {}
    # The saved model may have trained on the validation images. The search's model of the same settings has not.
    runner, searched = session.pipeline(), replace(winner.ensemble, task=session.task)
    tests = {domain: EvalSet.of(images) for domain, images in session.plan.index.test_sets().items()}
    with needed("Calibrating the model", "The trials are kept."):
        labs = [
            searched.labs[first]
            for first, *_ in searched.by_member(runner)
            if searched.embeds_training_images
        ]
        if folds := session.plan.selection.folds:
            scores = out_of_fold(
                runner, lambda task: replace(searched, task=task).fit(runner), session.task, folds, TOP
            )
            calibration = calibrate(runner, winner.model, sets, labs, (scores, truth_of(folds)))
        else:
            calibration = calibrate(runner, searched.fit(runner), sets, labs)
        if not (tests and isinstance(calibration, Calibration)):
            return calibration, {}
        found = reliability(runner, winner.model, calibration, tests)
    return calibration, {domain: Trust(**asdict(figures)) for domain, figures in found.items()}
