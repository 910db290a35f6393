"""Finds test images that are nearly the same as a training image, as two frames of one video are."""

import torch
from torch import Tensor

from widin.core.stage import Context, Stage, Tensors

NEAR = 0.1
"""A near copy is this much closer to a training image than two training images of one class usually are."""
MOST_TESTED, ROWS_AT_ONCE = 1000, 16_384


def _usual_distance(x: Tensor, labels: Tensor) -> Tensor:
    """The median cosine distance within a class, so that the test suits any encoder's scale."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    order = shuffled[labels[shuffled].argsort(stable=True)]
    pairs = order.unfold(0, 2, 1) if len(order) > 1 else order.new_empty(0, 2)
    pairs = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]
    pairs = pairs[:: 1 + len(pairs) // ROWS_AT_ONCE]
    return (1 - (x[pairs[:, 0]] * x[pairs[:, 1]]).sum(1)).median()


def _near_copies(context: Context, train: Tensors, labels: Tensor, test: Tensors) -> Tensors:
    """Gives `near` for an even sample of the test images. Rows of `train` beyond `labels` are not read."""
    known, tested = train["x"][: len(labels)], test["x"][:: -(-len(test["x"]) // MOST_TESTED)]
    closest = torch.stack([(tested @ rows.T).amax(1) for rows in known.split(ROWS_AT_ONCE)]).amax(0)
    return {"near": 1 - closest < NEAR * _usual_distance(known, labels)}


NEAR_COPIES = Stage("near_copies", 1, _near_copies, brief=True)
