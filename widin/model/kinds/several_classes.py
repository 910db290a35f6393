"""An image may have several classes. The truth is [N, C] flags, and each logit speaks for its own class alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.errors import InputError
from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.model.calibrating import fit_presence
from widin.model.calibration import Cuts, Presence
from widin.model.kinds.base import Answers, Columns, Evaluation, Kind, Prediction
from widin.model.scores import Scores

PRESENT = 0.5
"""The least probability of a class that the model gives."""


def average_precisions(scores: Tensor, present: Tensor, weights: Tensor | None = None) -> Tensor:
    """[N, C] twice -> [C], and NaN for a class that no image has. `weights` [..., N] count images more than once.

    Images with one score are taken together, so their order changes nothing.
    """
    weights, found = torch.ones(len(scores)).double() if weights is None else weights.double(), []
    for column, flags in zip(scores.T, present.T, strict=True):
        ranked, order = column.sort(descending=True)
        ends = ranked.unique_consecutive(return_counts=True)[1].cumsum(0) - 1
        seen, hits = (
            counted.cumsum(-1)[..., ends]
            for counted in (weights[..., order], weights[..., order] * flags[order])
        )
        gained = hits.diff(prepend=torch.zeros_like(hits[..., :1]))
        found.append(100 * (gained * hits / seen.clamp(min=1)).sum(-1) / hits[..., -1])
    return torch.stack(found, -1)


class _Present(Answers):
    def predictions(self) -> list[list[Prediction]]:
        """The most probable first."""
        scores, labels = self.probabilities.sort(dim=1, descending=True, stable=True)
        rows = zip(labels.tolist(), scores.tolist(), (scores >= PRESENT).sum(1).tolist(), strict=True)
        return [
            [*map(Prediction, (self.classes[at] for at in ranked[:count]), values)]
            for ranked, values, count in rows
        ]

    def columns(self, top: int = 1, cuts: Cuts | None = None) -> Columns:
        """Each cell is a list."""
        if top > 1:
            raise InputError("This model gives every class that is present, so it takes no top.")
        rows = self.predictions()
        return {
            name: [[getattr(given, name) for given in row] for row in rows] for name in Prediction._fields
        }

    def table(self, paths: list[str], top: int, cuts: Cuts | None) -> Columns:
        """A row for each class. An image with none keeps a row, with an empty label and a score of 0."""
        rows = [
            (path, *pair)
            for path, labels, scores in zip(paths, *self.columns(top).values(), strict=True)
            for pair in zip(labels or [""], scores or [0.0], strict=True)
        ]
        return dict(zip(("path", *Prediction._fields), map(list, zip(*rows, strict=True)), strict=True))


class SeveralClasses(Kind):
    measure, exclusive = "mean average precision", False

    def truth(self, images: ImageSet) -> Tensor:
        return torch.tensor(images.present)

    def losses(self, logits: Tensor, truth: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, truth.float(), reduction="none").mean(1)

    def headline(self, scores: Scores, truth: Tensor) -> float:
        return average_precisions(scores.by_class, truth).nanmean().item()

    def evaluate(self, scores: Scores, truth: Tensor, balanced: bool) -> Evaluation:
        assert scores.loss is not None
        precision, loss = self.headline(scores, truth), scores.loss.double().mean().item()
        return Evaluation(precision, precision, loss, {"mean_average_precision": precision, "loss": loss})

    def recorded(self, scores: Scores, truth: Tensor) -> dict[str, Any]:
        return {"present": list(truth.numpy()), "logits": list(scores.by_class.numpy())}

    def calibrate(self, scores: Sequence[Scores], truth: Tensor, known: Callable[[], Tensors]) -> Presence:
        return fit_presence(scores[0].by_class, truth)

    def answers(
        self, classes: list[str], logits: Tensor, embeddings: Sequence[Tensor], calibration: Presence
    ) -> Answers:
        return _Present(classes, calibration.probabilities(logits), torch.zeros(len(logits)))
