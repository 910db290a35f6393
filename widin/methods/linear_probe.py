"""Logistic regression on the image tower's own embeddings."""

from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.kinds import SEVERAL_CLASSES
from widin.model.layers import UNIT, Layer
from widin.training.probe import PROBE


def probe(lab: Lab, features: Node[Tensors], labels: Node[Tensor]) -> Node[Layer]:
    trained = lab.step(
        PROBE,
        ["linear_probe", "loss.logit_adjustment"],
        features=features,
        labels=labels,
        classes=len(lab.task.classes),
        settings=lab.recipe.section("linear_probe"),
        logit_adjustment=lab.recipe.loss.logit_adjustment,
    )
    return later(lambda tensors: Layer("linear", dict(tensors)), trained)


def _describe(lab: Lab, _: object) -> Node[Head]:
    return later(Head.of, UNIT, probe(lab, lab.embeddings, lab.labels))


METHOD = Method(
    "linear probe",
    _describe,
    tuning={"linear_probe.weight_decay": (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)},
    uses_text=False,
    other_kinds={SEVERAL_CLASSES: _describe},
)
