"""Calibrates the winner on the source, and then measures on the test images how far it can be trusted."""

from dataclasses import asdict

from orchestrator.compare.rows import Repeat, held_out_sets
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.storage.results import Trust
from widin.evaluation.calibrating import calibrate, reliability
from widin.evaluation.presence import fit_presence
from widin.evaluation.selection import eval_set_of
from widin.model.calibration import Calibration, Presence
from widin.model.scoring import score


def calibrated(session: Session, winner: Repeat) -> tuple[Calibration | Presence | None, dict[str, Trust]]:
    if not (sets := session.plan.calibration_sets):
        return None, {}
    runner, recipe = session.pipeline(), winner.recipe
    # The saved model may have trained on the validation images. The search's model of the same recipe has not.
    unbiased = session.fit(recipe, runner)
    if winner.model.multi_label:
        assert sets[0].labels is not None
        return fit_presence(score(runner, unbiased, sets)[0].by_class, sets[0].labels), {}
    tests = {domain: eval_set_of(images) for domain, images in held_out_sets(session.plan.index).items()}
    labs = [one.lab(session.task, runner) for one in recipe.mixed] if recipe.embeds_training_images else []
    with needed("Calibrating the model", "The trials are kept."):
        calibration = calibrate(runner, unbiased, sets, labs)
        found = reliability(runner, winner.model, calibration, tests) if tests else {}
    return calibration, {domain: Trust(**asdict(one)) for domain, one in found.items()}
