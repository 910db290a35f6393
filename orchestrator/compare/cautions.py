"""Warnings about how far the figures can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import torch

from orchestrator.compare.rows import Row
from orchestrator.runtime.session import Session
from orchestrator.storage.results import Training
from widin.core.graph import Computation
from widin.evaluation.near_copies import NEAR_COPIES
from widin.methods import method_of
from widin.methods.ensemble import Ensemble
from widin.model.towers import embed

MANY, FEWEST = 0.1, 3
"""The share and the number of a domain's test images that must be near copies for a warning."""
STILL_FALLING, NEGLIGIBLE = 0.05, 0.01
"""The shares of a loss's late value, and of its first, that it must lose at the end for a warning."""


def near_copy_warnings(session: Session, rows: Mapping[str, Row]) -> list[str]:
    """It uses the embeddings of a row that trained, so no image is embedded for it."""
    index, runner = session.plan.index, session.pipeline()
    labs = (lab for row in rows.values() for lab in replace(row.repeats[0].ensemble, task=session.task).labs)
    lab = next((lab for lab in labs if method_of(lab.recipe).training_images == "all"), None)
    if lab is None:
        return []
    compute, exact, warnings = Computation(runner), index.copies_of_training(), []
    advice = (
        "One thing may be in several groups, or its groups may be too narrow."
        if index.has_split_groups
        else "If several images show one thing, such as a patient or a video, name that column of your table "
        "with --set data.columns.group=COLUMN."
    )
    for domain, images in index.test_sets().items():
        (test,) = embed(runner, compute(lab.tower), [images])
        known, train = session.task.train, compute(lab.embeddings)
        if len(index.sources) > 1 and domain in index.sources and len(own := index.select(domain, "train")):
            # Sketches lie closer together than photographs do, so a source is measured against itself.
            known, train = own, embed(runner, compute(lab.tower), [own])[0]
        near = runner.run(NEAR_COPIES, train=train, labels=torch.tensor(known.labels), test=test)["near"]
        share = near.double().mean().item()
        if round(share * len(images)) - exact[domain] >= max(FEWEST, MANY * len(images)):
            warnings.append(
                f"About {share:.0%} of the test images of {domain} are near copies of training images, so "
                f"their accuracy is optimistic. {advice}"
            )
    return warnings


def class_name_warnings(session: Session, winner: Ensemble) -> list[str]:
    weights, unknown = Computation(session.pipeline())(winner.weights), dict[str, bool]()
    for component, lab, weight in zip(winner.components, winner.labs, weights, strict=True):
        if component.is_blended_in and lab.towers.text:
            unknown[lab.towers.text.name] = unknown.get(lab.towers.text.name, True) and not weight
    return [
        f"The text tower {name} does not know the classes by their names, so it was given no share of the "
        "model. Say what each class is in plain words with data.class_names."
        for name in unknown
        if unknown[name]
    ]


def convergence_remarks(trainings: Sequence[Training], ensemble: Ensemble) -> tuple[list[str], list[str]]:
    """Notes, and warnings. A costly stage gets no advice: a longer projector was measured not to help."""
    falling = {
        training.stage: f"The loss of the stage '{training.stage}' was still falling when its training ended"
        for training in trainings
        for name, curve in training.curves.items()
        if not name.startswith("val_") and _still_falls([value for _, value in curve])
    }
    costly = {step.stage.name for step in ensemble.steps if step.stage.costly}
    advice = "so the model may be undertrained. Give it more `steps` or `epochs`, or a higher `lr`."
    notes = [f"{fact}." for stage, fact in falling.items() if stage in costly]
    return notes, [f"{fact}, {advice}" for stage, fact in falling.items() if stage not in costly]


def _still_falls(losses: Sequence[float]) -> bool:
    """Compares the last tenth of the training with the tenth that lies a fifth before it."""
    tenth = max(1, len(losses) // 10)
    if len(losses) < 3:
        return False
    before, last = fmean(losses[-3 * tenth : -2 * tenth]), fmean(losses[-tenth:])
    # Cross-entropy on images that are all classified rightly falls for ever, and to no purpose.
    return before - last > max(STILL_FALLING * before, NEGLIGIBLE * losses[0])
