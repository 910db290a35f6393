"""Logistic regression on the image tower's own embeddings."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from widin.head import Head
from widin.lab import Lab
from widin.layers import UNIT, Layer
from widin.losses import class_margins
from widin.methods.base import Method, Step
from widin.settings import Settings
from widin.stages import Context, Stage, Tensors

ROWS_AT_ONCE = 4096


class ProbeSettings(Settings):
    weight_decay: PositiveFloat = 1e-3
    """Half this, times the mean over classes of the weights' squared length, is added to the mean cross-entropy.

    With a sum over classes, a value that suits ten of them would flatten a thousand.
    """
    iterations: PositiveInt = 200
    """Of L-BFGS, at most."""


def _fit_probe(
    context: Context,
    features: Tensors,
    labels: Tensor,
    classes: int,
    settings: ProbeSettings,
    logit_adjustment: float,
) -> Tensors:
    x, labels = features["x"].to(context.device), labels.to(context.device)
    margins = class_margins(labels, classes, logit_adjustment)
    weight = x.new_zeros(classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=settings.iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        penalty = settings.weight_decay / 2 * weight.square().sum() / classes
        penalty.backward()
        total = penalty.detach()
        for rows, truth in zip(x.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
            loss = F.cross_entropy(F.linear(rows, weight, bias + margins), truth, reduction="sum") / len(x)
            loss.backward()
            total += loss.detach()
        return total

    optimizer.step(closure)
    return {"weight": weight, "bias": bias}


PROBE = Stage("probe", 2, _fit_probe)


def probe(lab: Lab, features: Tensors, labels: Tensor, settings: ProbeSettings) -> Layer:
    trained = lab.runner.run(
        PROBE,
        features=features,
        labels=labels,
        classes=len(lab.task.classes),
        settings=settings,
        logit_adjustment=lab.recipe.loss.logit_adjustment,
    )
    return Layer("linear", dict(trained))


def _fit(lab: Lab, settings: ProbeSettings) -> Head:
    return Head.of(UNIT, probe(lab, lab.embeddings, lab.labels, settings))


METHOD = Method(
    "linear probe",
    fit=_fit,
    steps=lambda recipe, _: [Step("probe", ("linear_probe", "loss.logit_adjustment"))],
    settings=ProbeSettings,
    tuning={"linear_probe.weight_decay": (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)},
    uses_text=False,
)
