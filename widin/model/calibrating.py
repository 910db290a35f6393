"""Fits a calibration to a model's scores on source images that it has not trained on."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Context, Stage, Tensors
from widin.model.calibration import Calibration, Fitted, Presence
from widin.model.layers import unit
from widin.model.scores import Scores, beats_guessing, mean_class_accuracy, percent

TURNED_AWAY = 0.04
"""The share of source images that each cut may call unsure."""
HIGHEST_MIN_SCORE, MOST_MEASURED = 0.5, 2048
NEVER_SURE = 2.0
"""No score reaches it."""


def fit_calibration(scores: Sequence[Scores], labels: Tensor, known: Tensors) -> Calibration:
    """`known` is the output of KNOWN_CLASSES."""
    temperature = fit_temperature(scores, labels)
    correct, min_score = scores[0].correct(labels), NEVER_SURE
    if beats_guessing(percent(correct), mean_class_accuracy(correct, labels), labels):
        min_score = min(HIGHEST_MIN_SCORE, _low_end(confidence_of(scores[0], temperature)))
    fitted = Fitted(
        temperature=temperature,
        min_score=min_score,
        max_distance=-_low_end(-known["distances"]),
    )
    return Calibration(fitted, {name: known[name] for name in known if name != "distances"})


def fit_temperature(scores: Sequence[Scores], labels: Tensor) -> float:
    """By cross-entropy. The first scores are of plain images, which count as much as all the views together."""
    from scipy.optimize import minimize_scalar  # Predicting should not wait for SciPy.

    logits = torch.stack([look.logits for look in scores]).double()
    logits = (logits - logits[..., :1]).clamp(min=-1e4)
    truth = torch.stack([look.classes for look in scores]) == labels[:, None]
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


def fit_presence(logits: Tensor, present: Tensor) -> Presence:
    """Platt's scaling, with one rising slope. Each class's own offset is pulled towards the shared one."""
    centres, spread = logits.double().mean(0), (logits - logits.mean(0)).std().double().clamp(min=1e-9)
    standard, fitted = (logits - centres) / spread, torch.zeros(2 + logits.shape[1]).double().requires_grad_()
    optimizer = torch.optim.LBFGS([fitted], max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        scaled = fitted[0].exp() * standard + fitted[1] + fitted[2:]
        # The first term of the penalty keeps the slope finite where the classes are told apart without fault.
        penalty = (fitted[0].square() + fitted[2:].square().sum()) / 2
        loss = F.binary_cross_entropy_with_logits(scaled, present.double(), reduction="sum") + penalty
        loss.backward()
        return loss

    optimizer.step(closure)
    slope = fitted[0].exp() / spread
    return Presence(slope=slope.item(), offsets=(fitted[1] + fitted[2:] - slope * centres).tolist())


def confidence_of(scores: Scores, temperature: float) -> Tensor:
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
    for at, x in enumerate(member["x"] for member in held_out):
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
