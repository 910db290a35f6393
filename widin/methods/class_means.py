"""The nearest class mean wins, by cosine. With nothing fitted to the source's boundaries, it transfers well."""

from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import Layer

TEMPERATURE = 0.07


def _sum_by_class(context: Context, embeddings: Tensors, labels: Tensor, classes: int) -> Tensors:
    x = embeddings["x"]
    return {"weight": x.new_zeros(classes, x.shape[1]).index_add(0, labels, x)}


MEANS = Stage("means", 1, _sum_by_class, brief=True)


def _describe(lab: Lab, _: None) -> Node[Head]:
    sums = lab.step(MEANS, **lab.labelled)
    return later(lambda tensors: Head.of(Layer("cosine", dict(tensors), {"temperature": TEMPERATURE})), sums)


METHOD = Method("class means", _describe, uses_text=False)
