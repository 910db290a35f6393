"""NCM (Kang et al. 2020): the nearest class mean wins, among embeddings that are centred and of unit length."""

import torch
from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import Layer, unit

TEMPERATURE, ROWS_AT_ONCE = 0.07, 8192


def _means(context: Context, embeddings: Tensors, labels: Tensor, classes: int) -> Tensors:
    """The distance to a mean m is least where x . m - |m|^2 / 2 is greatest."""
    x, length = embeddings["x"], embeddings["length"]
    centre, sums = (length.T @ x)[0] / len(x), x.new_zeros(classes, x.shape[1])
    for rows in torch.arange(len(x)).split(ROWS_AT_ONCE):
        sums.index_add_(0, labels[rows], unit(x[rows] * length[rows] - centre))
    means = sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None]
    return {"centre": centre, "weight": means / TEMPERATURE, "bias": -means.square().sum(1) / 2 / TEMPERATURE}


NCM = Stage("ncm", 1, _means, brief=True)


def _head(found: Tensors) -> Head:
    nearest = Layer("linear", {name: found[name] for name in ("weight", "bias")})
    return Head.of(Layer("centred", {"centre": found["centre"]}), nearest)


def _describe(lab: Lab, _: None) -> Node[Head]:
    return later(_head, lab.step(NCM, **lab.labelled))


METHOD = Method("NCM with frozen embeddings", _describe, uses_text=False)
