"""The kinds of task. Each owns its loss, its metrics, its calibration and what a saved model answers."""

from torch import Tensor

from widin.model.kinds.base import Answers, Evaluation, Kind, Prediction
from widin.model.kinds.one_class import OneClass
from widin.model.kinds.several_classes import SeveralClasses

ONE_CLASS, SEVERAL_CLASSES = OneClass(), SeveralClasses()

__all__ = ["ONE_CLASS", "SEVERAL_CLASSES", "Answers", "Evaluation", "Kind", "Prediction", "kind_of"]


def kind_of(truth: Tensor) -> Kind:
    return ONE_CLASS if truth.ndim == 1 else SEVERAL_CLASSES
