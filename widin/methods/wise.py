"""WiSE (Wortsman et al. 2022): a trained classifier's weights, interpolated with the zero-shot ones."""

from typing import Annotated

import torch
from pydantic import Field

from widin.core.settings import Settings
from widin.core.stage import under
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import TUNING, classifier_step, train_classifier
from widin.model.head import Head
from widin.model.layers import Layer, unit


class WiseSettings(Settings):
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The trained weights' share."""


def _fit(lab: Lab, settings: WiseSettings) -> Head:
    trained = under("classifier", train_classifier(lab, lab.features, lab.labels))
    mixed = {"weight": torch.lerp(lab.anchors(), unit(trained["weight"]), settings.alpha)}
    if "adapter" in trained:
        mixed["adapter"] = torch.lerp(torch.eye(len(trained["adapter"])), trained["adapter"], settings.alpha)
    return lab.head(Layer("cosine", mixed, {"temperature": lab.recipe.head.temperature}))


METHOD = Method(
    "WiSE",
    fit=_fit,
    steps=lambda recipe, _: [classifier_step(recipe, "wise")],
    settings=WiseSettings,
    tuning=TUNING,
)
