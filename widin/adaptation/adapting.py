"""From a saved model and a new domain's embeddings to a new model, and to what is known of it."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import BaseModel
from torch import Tensor

from widin.adaptation.checking import Check, check, held_out_logits, temperature_for
from widin.adaptation.correction import Correction, fit_correction
from widin.adaptation.drift import Drift, drift_of
from widin.adaptation.pool import NO_CLASS, UNLABELLED, Pool
from widin.adaptation.sure import Sure, find_cut, scores_of
from widin.core.devices import pick_device
from widin.core.errors import InputError
from widin.core.stage import Context, MemoryRunner
from widin.model.calibrating import KNOWN_CLASSES
from widin.model.calibration import Calibration, Fitted
from widin.model.folder import Opened
from widin.model.scoring import Model

MOST_FITTED = 10_000
"""Of the unlabelled images. More would change little."""
MOST_STRANGE = 0.01
"""The share of the new images that `--accuracy` may call unfamiliar."""


class Findings(BaseModel):
    images: int
    labels: int
    no_class: int
    """How many of the labels say that the image shows none of the classes."""
    kept_original: bool
    drift: Drift
    check: Check | None
    sure: Sure | None


@dataclass(frozen=True)
class Adapted:
    model: Model
    calibration: Calibration | None
    logits: Tensor
    """[N, C] of the pool, after the temperature."""
    findings: Findings


def check_adaptable(opened: Opened) -> None:
    if not opened.model.kind.exclusive:
        raise InputError(
            "This model cannot be adapted: it gives several classes an image, and adapt rests on each image "
            "having one. Add the new images to a sweep's source instead."
        )
    if opened.model.cropping.active:
        raise InputError(
            "This model cannot be adapted: it classifies crops that its own first answer chooses, and adapt "
            "works on whole images. Adapt a sweep without `cropping`."
        )


def temperature_of(opened: Opened) -> float:
    return opened.calibration.fitted.temperature if opened.calibration else 1.0


@torch.no_grad()
def adapt(
    opened: Opened,
    pool: Pool,
    labels: Tensor,
    chosen: Tensor,
    training: Tensor,
    same_shares: bool = False,
    accuracy: float | None = None,
) -> Adapted:
    """`labels` is [N], and `chosen` [N] marks the images that were asked for as hard. `training` is [C] shares."""
    labelled = labels != UNLABELLED
    rows = labelled | (torch.arange(len(pool)) < MOST_FITTED)
    sample, truth, original = pool.take(rows), labels[labelled], pool.logits[labelled]
    fit = partial(fit_correction, training=training, same_shares=same_shares)
    held_out = held_out_logits(sample, labels[rows], fit)
    checked = check(held_out, original, truth, ~chosen[labelled] | labelled.all()) if len(truth) else None
    kept_original, temperature = checked is not None and checked.worse, temperature_for(held_out, truth)
    correction = Correction.none(pool) if kept_original else fit(sample, labels[rows]).times(1 / temperature)
    logits, calibration, sure = correction.logits(pool), opened.calibration, None
    if accuracy is not None:
        # The model is surer of the images that it adapted to than of later ones. The cut must hold for both.
        answers = (
            [original]
            if kept_original
            else [
                held_out / temperature,
                held_out_logits(sample, labels[rows], fit, in_pool=True) / temperature,
            ]
        )
        sure = find_cut(answers, truth, accuracy)
        if sure.min_score is not None:
            known = rows & (labels != NO_CLASS)
            classes = torch.where(labels >= 0, labels, logits.argmax(1))[known]
            calibration = _at_home(pool.take(known), classes, temperature_of(opened), sure.min_score)
            passed = calibration.fitted.passed(
                scores_of(logits), calibration.distances_of_many(pool.embeddings)
            )
            sure.passing = 100 * passed.double().mean().item()
    findings = Findings(
        images=len(pool),
        labels=len(truth),
        no_class=int((truth == NO_CLASS).sum()),
        kept_original=kept_original,
        drift=drift_of(pool, logits.argmax(1), opened.description.classes, training, opened.calibration),
        check=checked,
        sure=sure,
    )
    members = (
        opened.model.members if kept_original else correction.members(opened.model, temperature_of(opened))
    )
    return Adapted(replace(opened.model, members=members), calibration, logits, findings)


def _at_home(pool: Pool, classes: Tensor, temperature: float, min_score: float) -> Calibration:
    """An image is then unfamiliar when it is far from the new domain's classes, and not from the source's."""
    runner, images = (
        MemoryRunner(Context(pick_device(accelerated=False))),
        [{"x": x} for x in pool.embeddings],
    )
    known = dict(
        runner.run(
            KNOWN_CLASSES, held_out=images, labels=classes, train=[], train_labels=None, fine_tuned=False
        )
    )
    max_distance = known.pop("distances").quantile(1 - MOST_STRANGE, interpolation="higher").item()
    return Calibration(Fitted(temperature=temperature, min_score=min_score, max_distance=max_distance), known)
