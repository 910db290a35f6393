"""Each image has one class. The truth is [N] positions among the classes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.model.calibrating import fit_calibration
from widin.model.calibration import Calibration, Cuts
from widin.model.kinds.base import Answers, Columns, Evaluation, Kind, Prediction
from widin.model.scores import Scores, mean_class_accuracy, percent


class _Ranked(Answers):
    def columns(self, top: int = 1, cuts: Cuts | None = None) -> Columns:
        """`label` and `score`; `label_2`, `score_2` and so on, up to `top`; with `cuts`, also `sure`."""
        scores, labels = self.probabilities.sort(dim=1, descending=True, stable=True)
        columns: Columns = {}
        for rank in range(min(top, len(self.classes))):
            suffix = f"_{rank + 1}" if rank else ""
            columns[f"label{suffix}"] = [self.classes[label] for label in labels[:, rank].tolist()]
            columns[f"score{suffix}"] = scores[:, rank].tolist()
        return columns | ({"sure": self.sure(cuts).tolist()} if cuts else {})

    def table(self, paths: list[str], top: int, cuts: Cuts | None) -> Columns:
        return {"path": paths, **self.columns(top, cuts)}

    def predictions(self) -> list[Prediction]:
        return list(map(Prediction, *self.columns().values()))


class OneClass(Kind):
    measure, exclusive = "accuracy", True

    def truth(self, images: ImageSet) -> Tensor:
        return torch.tensor(images.labels)

    def losses(self, logits: Tensor, truth: Tensor) -> Tensor:
        return F.cross_entropy(logits, truth, reduction="none")

    def headline(self, scores: Scores, truth: Tensor) -> float:
        return percent(scores.correct(truth))

    def evaluate(self, scores: Scores, truth: Tensor, balanced: bool) -> Evaluation:
        assert scores.loss is not None
        loss = (
            mean_class_accuracy(scores.loss, truth) / 100 if balanced else scores.loss.double().mean().item()
        )
        values = self.headline(scores, truth), mean_class_accuracy(scores.correct(truth), truth), loss
        return Evaluation(*values, dict(zip(Evaluation._fields, values, strict=False)))

    def recorded(self, scores: Scores, truth: Tensor) -> dict[str, Any]:
        return {"label": truth.int().numpy(), "predicted": scores.classes[:, 0].int().contiguous().numpy()}

    def calibrate(self, scores: Sequence[Scores], truth: Tensor, known: Callable[[], Tensors]) -> Calibration:
        return fit_calibration(scores, truth, known())

    def answers(
        self,
        classes: list[str],
        logits: Tensor,
        embeddings: Sequence[Tensor],
        calibration: Calibration | None,
    ) -> Answers:
        if calibration is None:
            return _Ranked(classes, logits.softmax(1), torch.zeros(len(logits)))
        return _Ranked(
            classes, (logits / calibration.fitted.temperature).softmax(1), calibration.distances(embeddings)
        )
