"""Linear classifiers that are solved and not trained, on embeddings that are centred on the source.

Every class counts the same, since a new domain need not have the source's class shares.
"""

import torch
from torch import Tensor

from widin.core.stage import Context, Stage, Tensors
from widin.model.layers import unit

SPREAD = 3.0
"""Of the logits over the classes: about that of a zero-shot classifier, so that their softmax means something."""
MOST_MEASURED, ROWS_AT_ONCE = 2048, 8192


def solve(rows: Tensor, penalty: float, right: Tensor) -> Tensor:
    """(rows' rows + penalty I)^-1 right, for rows [N, D] and right [D, C], by the smaller of the two Gram matrices."""
    count, width = rows.shape
    right, diagonal = right.double(), penalty * torch.eye(min(count, width), dtype=torch.float64)
    if count < width:
        rows = rows.double()
        within_span: Tensor = rows.T @ torch.linalg.solve(rows @ rows.T + diagonal, rows @ right)
        return ((right - within_span) / penalty).float()
    gram = sum(((part.T @ part).double() for part in rows.split(ROWS_AT_ONCE)), diagonal)
    solution: Tensor = torch.linalg.solve(gram, right)
    return solution.float()


class _Centred:
    def __init__(self, x: Tensor, labels: Tensor, classes: int, ignore_mean: bool) -> None:
        self.sizes = torch.bincount(labels, minlength=classes)
        self.per_class = len(x) / int(self.sizes.count_nonzero())
        self.row_weights = (self.per_class / self.sizes[labels])[:, None]
        self.centre = (self.row_weights * x).mean(0)
        self.x = unit(x - self.centre)
        if ignore_mean:
            # The source barely varies this way, so it would get large weights, and a new domain moves far along it.
            direction = unit(self.centre)
            self.x.addr_(self.x @ direction, direction, alpha=-1)
        self.means = x.new_zeros(classes, x.shape[1]).index_add(0, labels, self.x)
        self.means /= self.sizes.clamp(min=1)[:, None]

    def classifier(self, weight: Tensor) -> Tensors:
        logits = (self.x[:: 1 + len(self.x) // MOST_MEASURED] @ weight)[:, self.sizes > 0]
        scale = SPREAD / logits.std(1, correction=0).mean().clamp(min=1e-6)
        bias = torch.where(self.sizes > 0, 0, logits.min())  # A class without images must never win.
        return {"centre": self.centre, "weight": (scale * weight.T).contiguous(), "bias": scale * bias}


def _ridge(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    classes: int,
    penalty: float,
    ignore_mean: bool = False,
) -> Tensors:
    data = _Centred(embeddings["x"], labels, classes, ignore_mean)
    weight = solve(data.row_weights.sqrt() * data.x, penalty, data.per_class * data.means.T)
    return data.classifier(weight)


def _lda(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    classes: int,
    shrinkage: float,
    ignore_mean: bool = False,
) -> Tensors:
    data = _Centred(embeddings["x"], labels, classes, ignore_mean)
    within = (data.x - data.means[labels]) / len(labels) ** 0.5
    # With one image a class nothing varies, and the nearest mean wins.
    variance = max(within.square().sum().item(), 1e-6) / within.shape[1]
    weight = solve((1 - shrinkage) ** 0.5 * within, shrinkage * variance, data.means.T)
    # By angle and not by distance: a new domain's images lie far from every mean, and the shortest would win.
    return data.classifier(weight / (data.means.T * weight).sum(0).clamp(min=1e-12).sqrt())


RIDGE = Stage("ridge", 1, _ridge, brief=True)
LDA = Stage("lda", 2, _lda, brief=True)
