"""Calibrates the winner on the source, and then measures on the test images how far it can be trusted."""

from dataclasses import replace

from orchestrator.compare.rows import Repeat
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.storage.results import Trust
from widin.core.stage import Runner
from widin.data import ImageSet
from widin.evaluation.calibrating import TOP, calibrate, calibration_error
from widin.evaluation.folds import out_of_fold, truth_of
from widin.model.calibrating import confidence_of
from widin.model.calibration import Calibration, Presence
from widin.model.scores import percent
from widin.model.scoring import EvalSet, Model, embedded, score


def calibrated(session: Session, winner: Repeat) -> tuple[Calibration | Presence | None, dict[str, Trust]]:
    if not (sets := session.plan.calibration_sets):
        return None, {}
    # The saved model may have trained on the validation images. The search's model of the same settings has not.
    runner, searched = session.pipeline(), replace(winner.ensemble, task=session.task)
    tests = session.plan.index.test_sets()
    with needed("Calibrating the model", "The trials are kept."):
        labs = searched.member_labs(runner) if searched.embeds_training_images else []
        if folds := session.plan.selection.folds:
            scores = out_of_fold(
                runner, lambda task: replace(searched, task=task).fit(runner), session.task, folds, TOP
            )
            calibration = calibrate(runner, winner.model, sets, labs, (scores, truth_of(folds)))
        else:
            calibration = calibrate(runner, searched.fit(runner), sets, labs)
        if not (tests and isinstance(calibration, Calibration)):
            return calibration, {}
        return calibration, _trust(runner, winner.model, calibration, tests)


def _trust(
    runner: Runner, model: Model, calibration: Calibration, tests: dict[str, ImageSet]
) -> dict[str, Trust]:
    sets = [*map(EvalSet.of, tests.values())]
    whole = embedded(runner, model, [eval_set.pictures for eval_set in sets])
    scores, found = score(runner, model, sets, top=TOP, whole=whole), {}
    for at, domain in enumerate(tests):
        confidence = confidence_of(scores[at], calibration.fitted.temperature)
        correct = scores[at].correct(sets[at].truth)
        distances = calibration.distances_of_many([member[at]["x"] for member in whole])
        sure = calibration.fitted.passed(confidence, distances)
        found[domain] = Trust(
            calibration_error=calibration_error(confidence, correct),
            sure=percent(sure),
            sure_accuracy=percent(correct[sure]) if sure.any() else None,
        )
    return found
