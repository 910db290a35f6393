"""Ridge regression from centred embeddings to one-hot labels."""

from functools import partial

from widin.core.graph import Node, later
from widin.core.stage import Stage, Tensors
from widin.core.stage_ids import describe
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.recipe.methods import SolvedSettings
from widin.training.closed_form import RIDGE


def solved(stage: Stage, lab: Lab, settings: SolvedSettings) -> Node[Head]:
    def head(tensors: Tensors) -> Head:
        linear = Layer("linear", {name: tensors[name] for name in ("weight", "bias")})
        return Head.of(UNIT, Layer("centred", {"centre": tensors["centre"]}), linear)

    return later(head, lab.step(stage, [lab.recipe.method], **lab.labelled, **describe(settings)))


METHOD = Method(
    "ridge", partial(solved, RIDGE), tuning={"ridge.penalty": (3.0, 1.0, 0.3, 0.1, 0.03)}, uses_text=False
)
