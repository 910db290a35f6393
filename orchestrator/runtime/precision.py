"""Which towers `precision: fast` rounds to int8."""

from collections.abc import Callable
from functools import partial

from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.plan import Plan
from widin.core.stage import Runner
from widin.evaluation.rounding import ROUNDING, objection, sample_of
from widin.model.towers import Tower


def fast_towers(plan: Plan) -> list[Tower]:
    """A tower that is yet to be fine-tuned cannot be checked, nor can any without training images."""
    asking = (
        recipe
        for recipe in plan.recipes
        if recipe.encoders.precision == "fast" and recipe.align.mode != "finetune"
    )
    refs = {(ref := plan.task.towers[recipe.encoders].image).fingerprint: ref for recipe in asking}
    return [Tower(ref, "int8") for ref in refs.values() if len(plan.task.train)]


def fit_for_int8(plan: Plan, runner: Runner, say: Callable[[str], None]) -> list[str]:
    """The fingerprints of the encoders that pass the check."""
    towers, passed = fast_towers(plan), []
    pictures = sample_of(plan.task.train.without_annotations())
    jobs = [{"tower": tower, "pictures": pictures} for tower in towers]
    for tower, found in zip(towers, off_main_thread(partial(runner.run_each, ROUNDING, jobs)), strict=True):
        if cause := objection(found):
            say(f"Embedding: {tower.ref.name} is not rounded to int8, because {cause}")
        else:
            say(f"Embedding: {tower.ref.name} in int8, with a cosine to fp32 of {found['cosines'].min():.4f}")
            passed.append(tower.ref.fingerprint)
    return passed
