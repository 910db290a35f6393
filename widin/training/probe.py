"""The stage that fits a logistic regression by L-BFGS."""

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Context, Stage, Tensors
from widin.model.kinds import kind_of
from widin.recipe.methods import ProbeSettings
from widin.training.losses import class_margins

ROWS_AT_ONCE = 4096


def _fit_probe(
    context: Context,
    features: Tensors,
    labels: Tensor,
    classes: int,
    settings: ProbeSettings,
    logit_adjustment: float,
) -> Tensors:
    """With `labels` of [N, classes], each class is fitted against the rest."""
    x, labels = features["x"].to(context.device), labels.to(context.device)
    margins = class_margins(labels, classes, logit_adjustment) if logit_adjustment else 0
    weight = x.new_zeros(classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=settings.iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def summed_loss(logits: Tensor, truth: Tensor) -> Tensor:
        return kind_of(truth).losses(logits, truth).sum() * truth[0].numel()

    def closure() -> Tensor:
        optimizer.zero_grad()
        penalty = settings.weight_decay / 2 * weight.square().sum() / classes
        penalty.backward()
        total = penalty.detach()
        for rows, truth in zip(x.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
            loss = summed_loss(F.linear(rows, weight, bias + margins), truth) / len(x)
            loss.backward()
            total += loss.detach()
        return total

    optimizer.step(closure)
    return {"weight": weight, "bias": bias}


PROBE = Stage("probe", 2, _fit_probe)
