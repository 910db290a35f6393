"""Fits a model's calibration on the source's validation images, and measures it on others."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from widin.core.stage import Context, Runner, Stage, Tensors
from widin.data import Index
from widin.evaluation.selection import VAL, Rule, shifted_validation
from widin.fitting.lab import Lab
from widin.fitting.sections import RestyleSettings
from widin.model.calibration import Calibration, Fitted
from widin.model.layers import unit
from widin.model.scoring import ROWS_AT_ONCE, EvalSet, Model, Scores, embedded, percent, score
from widin.restyle import Restyled

TOP = 100
"""The classes after these have next to no probability."""
TURNED_AWAY = 0.04
"""The share of source images that each cut may call unsure."""
HIGHEST_MIN_SCORE = 0.5
MOST_MEASURED, BINS = 2048, 15


@dataclass(frozen=True)
class Reliability:
    calibration_error: float
    """From 0 to 1."""
    sure: float
    """A percentage, like the next."""
    sure_accuracy: float | None


def calibration_sets(index: Index, settings: RestyleSettings, rule: Rule) -> list[EvalSet]:
    """Validation images, then restyled views of them. Where the rule embeds none, each image has only one."""
    sets = shifted_validation(index, settings)
    if rule.steady or not sets:
        return list(sets.values())
    plain, families = sets[VAL], settings.select_families
    styles = [families[int(digest[:8], 16) % len(families)] for digest in plain.pictures.digests]
    return [plain, EvalSet(Restyled(plain.pictures, styles, seed=0), plain.labels)]


def calibrate(runner: Runner, model: Model, sets: Sequence[EvalSet], labs: Sequence[Lab]) -> Calibration:
    """`labs` lend each member's embeddings of the training images. Give none if there are none."""
    whole = embedded(runner, model, [one.pictures for one in sets])
    scores, labels = score(runner, model, sets, top=TOP, whole=whole), sets[0].labels
    assert labels is not None
    temperature = fit_temperature(scores, labels)
    known = runner.run(
        KNOWN_CLASSES,
        held_out=[one[0] for one in whole],
        labels=labels,
        train=[lab.embeddings for lab in labs],
        train_labels=torch.tensor(labs[0].task.train.labels) if labs else None,
        fine_tuned=any(lab.tower.tuned is not None for lab in labs),
    )
    fitted = Fitted(
        temperature=temperature,
        min_score=min(HIGHEST_MIN_SCORE, _low_end(_confidence(scores[0], temperature))),
        max_distance=-_low_end(-known["distances"]),
    )
    return Calibration(fitted, {name: known[name] for name in known if name != "distances"})


def fit_temperature(scores: Sequence[Scores], labels: Tensor) -> float:
    """By cross-entropy. The first scores are of plain images, which count as much as all the views together."""
    logits = torch.stack([one.logits for one in scores]).double()
    logits = (logits - logits[..., :1]).clamp(min=-1e4)
    truth = torch.stack([one.classes for one in scores]) == labels[:, None]
    truth[..., -1] |= ~truth.any(-1)
    scale = logits[..., 1].abs().median().clamp(min=1e-6).item()

    def log_probabilities(log_temperature: float) -> Tensor:
        return (logits / (scale * math.exp(log_temperature))).log_softmax(-1)

    def mean(values: Tensor) -> float:
        by_set = values.view(len(scores), -1).mean(1)
        return float(by_set[0] + by_set[1:].mean()) / 2

    def loss(log_temperature: float) -> float:
        return -mean(log_probabilities(log_temperature)[truth])

    def doubt(log_temperature: float) -> float:
        return 1 - mean(log_probabilities(log_temperature)[..., 0].exp())

    # Laplace's rule: after N images without a mistake, the next is still wrong with a chance of 1 / (N + 2).
    steps = torch.linspace(-8, 8, 2**14).tolist()
    lowest = steps[bisect_left(steps, 1 / (len(labels) + 2), hi=len(steps) - 1, key=doubt)]
    return scale * math.exp(minimize_scalar(loss, bounds=(lowest, steps[-1]), method="bounded").x)


def reliability(
    runner: Runner, model: Model, calibration: Calibration, sets: Mapping[str, EvalSet]
) -> dict[str, Reliability]:
    whole = embedded(runner, model, [one.pictures for one in sets.values()])
    scores, found = score(runner, model, list(sets.values()), top=TOP, whole=whole), {}
    for at, (name, eval_set) in enumerate(sets.items()):
        assert eval_set.labels is not None
        confidence = _confidence(scores[at], calibration.fitted.temperature)
        correct = scores[at].correct(eval_set.labels)
        chunks = zip(*(one[at]["x"].split(ROWS_AT_ONCE) for one in whole), strict=True)
        sure = calibration.fitted.passed(confidence, torch.cat([*map(calibration.distances, chunks)]))
        found[name] = Reliability(
            calibration_error(confidence, correct),
            percent(sure),
            percent(correct[sure]) if sure.any() else None,
        )
    return found


def calibration_error(confidence: Tensor, correct: Tensor) -> float:
    """The expected calibration error, from 0 to 1: the mean gap between score and accuracy over equal bins."""
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return torch.bincount(bins, confidence.double() - correct.double()).abs().sum().item() / len(bins)


def _confidence(scores: Scores, temperature: float) -> Tensor:
    return (scores.logits.double() / temperature).softmax(1)[:, 0]


def _low_end(values: Tensor) -> float:
    """A new value of the same kind is below this one with a chance of about TURNED_AWAY."""
    return values.kthvalue(max(1, int(TURNED_AWAY * (len(values) + 1)))).values.item()


def _known_classes(
    context: Context,
    held_out: Sequence[Tensors],
    labels: Tensor,
    train: Sequence[Tensors],
    train_labels: Tensor | None,
    fine_tuned: bool,
) -> Tensors:
    """Gives a Calibration's tensors, and the `distances` of source images from means that leave them out."""
    every_label = labels if train_labels is None else torch.cat([labels, train_labels])
    _, every_label, sizes = every_label.unique(return_inverse=True, return_counts=True)
    # A fine-tuned tower has drawn its training images together, so they would make new ones look far.
    rows = torch.arange(len(labels) if fine_tuned else len(every_label))
    if (in_company := sizes[every_label[rows]] > 1).any():
        rows = rows[in_company]
    rows = rows[:: 1 + len(rows) // MOST_MEASURED]
    output: dict[str, Tensor] = {}
    own, distances = every_label[rows], []
    for at, x in enumerate(one["x"] for one in held_out):
        trained = train[at]["x"][: len(every_label) - len(x)] if train else x[:0]
        sums = x.new_zeros(len(sizes), x.shape[1]).index_add(0, every_label[: len(x)], x)
        sums.index_add_(0, every_label[len(x) :], trained)
        sample = torch.cat([x[rows[rows < len(x)]], trained[rows[rows >= len(x)] - len(x)]])
        to_own = (sample * unit(sums[own] - sample)).sum(1, keepdim=True)
        nearest = (sample @ unit(sums).T).scatter(1, own[:, None], to_own).amax(1)
        mean, deviation = nearest.mean(), nearest.std(correction=0).clamp(min=1e-6)
        output |= {f"{at}/means": unit(sums), f"{at}/usual": torch.stack([mean, deviation])}
        distances.append((mean - nearest) / deviation)
    return output | {"distances": torch.stack(distances).mean(0)}


KNOWN_CLASSES = Stage("known_classes", 1, _known_classes, brief=True)
