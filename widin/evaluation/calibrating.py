"""Fits a model's calibration on the source's validation images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from widin.core.graph import Computation
from widin.core.stage import Runner, Tensors
from widin.data import Index
from widin.evaluation.selection import VAL, Selection, shifted_validation
from widin.fitting.lab import Lab
from widin.model.calibrating import KNOWN_CLASSES
from widin.model.calibration import Calibration, Presence
from widin.model.scores import Scores
from widin.model.scoring import EvalSet, Model, embedded, score
from widin.recipe.sections import RestyleSettings
from widin.restyle import Restyled

TOP = 100
"""The classes after these have next to no probability."""
BINS = 15


def calibration_sets(index: Index, settings: RestyleSettings, selection: Selection) -> list[EvalSet]:
    """Validation images, then restyled views of them. Where the rule embeds none, each image has only one.

    Folds bring their own views.
    """
    if not selection.kind.exclusive:
        return [EvalSet.of(images if len(images := index.of_sources("val")) else index.of_sources("train"))]
    sets = shifted_validation(index, settings)
    if selection.folds:
        return [sets[VAL]]
    if selection.steady or not sets:
        return list(sets.values())
    plain, families = sets[VAL], settings.select_families
    styles = [families[int(digest[:8], 16) % len(families)] for digest in plain.pictures.digests]
    return [plain, EvalSet(Restyled(plain.pictures, styles, seed=0), plain.labels)]


def calibrate(
    runner: Runner,
    model: Model,
    sets: Sequence[EvalSet],
    labs: Sequence[Lab],
    scored: tuple[Sequence[Scores], Tensor] | None = None,
) -> Calibration | Presence:
    """`labs` lend each member's embeddings of the training images. Give none if there are none.

    `scored` are cross-validated scores and their truth, in place of the model's own on `sets`.
    """
    whole, labels = embedded(runner, model, [eval_set.pictures for eval_set in sets]), sets[0].truth

    def known() -> Tensors:
        return runner.run(
            KNOWN_CLASSES,
            held_out=[member[0] for member in whole],
            labels=labels,
            train=[Computation(runner)(lab.embeddings) for lab in labs],
            train_labels=torch.tensor(labs[0].task.train.labels) if labs else None,
            fine_tuned=any(lab.recipe.align.mode == "finetune" for lab in labs),
        )

    scores, truth = scored or (score(runner, model, sets, top=TOP, whole=whole), labels)
    return model.kind.calibrate(scores, truth, known)


def calibration_error(confidence: Tensor, correct: Tensor) -> float:
    """The expected calibration error, from 0 to 1: the mean gap between score and accuracy over equal bins."""
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return torch.bincount(bins, confidence.double() - correct.double()).abs().sum().item() / len(bins)
