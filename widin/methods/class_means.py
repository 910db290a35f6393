"""The nearest class mean wins, by cosine. With nothing fitted to the source's boundaries, it transfers well."""

from torch import Tensor

from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method, Step
from widin.model.head import Head
from widin.model.layers import Layer

TEMPERATURE = 0.07


def _sum_by_class(context: Context, embeddings: Tensors, labels: Tensor, classes: int) -> Tensors:
    x = embeddings["x"]
    return {"weight": x.new_zeros(classes, x.shape[1]).index_add(0, labels, x)}


MEANS = Stage("means", 1, _sum_by_class, brief=True)


def _fit(lab: Lab, _: None) -> Head:
    sums = lab.runner.run(MEANS, embeddings=lab.embeddings, labels=lab.labels, classes=len(lab.task.classes))
    return Head.of(Layer("cosine", dict(sums), {"temperature": TEMPERATURE}))


METHOD = Method("class means", fit=_fit, steps=lambda recipe, _: [Step("means", ())], uses_text=False)
