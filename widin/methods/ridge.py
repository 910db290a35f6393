"""Ridge regression from centred embeddings to one-hot labels."""

from typing import Any

from widin.core.graph import Node, later
from widin.core.stage import Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.recipe.methods import RidgeSettings
from widin.training.closed_form import RIDGE


def solved(lab: Lab, stage: Stage, **settings: float) -> Node[Head]:
    def head(tensors: Tensors) -> Head:
        linear = Layer("linear", {name: tensors[name] for name in ("weight", "bias")})
        return Head.of(UNIT, Layer("centred", {"centre": tensors["centre"]}), linear)

    data = {"embeddings": lab.embeddings, "labels": lab.labels, "classes": len(lab.task.classes)}
    inputs: dict[str, Any] = {**data, **settings}
    return later(head, lab.step(stage, [lab.recipe.method], **inputs))


def _describe(lab: Lab, settings: RidgeSettings) -> Node[Head]:
    return solved(lab, RIDGE, penalty=settings.penalty)


METHOD = Method("ridge", _describe, tuning={"ridge.penalty": (3.0, 1.0, 0.3, 0.1, 0.03)}, uses_text=False)
