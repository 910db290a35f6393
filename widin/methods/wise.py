"""WiSE (Wortsman et al. 2022): a trained classifier's weights, interpolated with the zero-shot ones."""

import torch
from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Tensors, under
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import TUNING, train_classifier
from widin.model.head import Head
from widin.model.layers import Layer, unit
from widin.recipe.methods import WiseSettings


def _describe(lab: Lab, settings: WiseSettings) -> Node[Head]:
    def interpolated(output: Tensors, anchors: Tensor) -> Layer:
        trained = under("classifier", output)
        mixed = {"weight": torch.lerp(anchors, unit(trained["weight"]), settings.alpha)}
        if "adapter" in trained:
            mixed["adapter"] = torch.lerp(
                torch.eye(len(trained["adapter"])), trained["adapter"], settings.alpha
            )
        return Layer("cosine", mixed, {"temperature": lab.recipe.head.temperature})

    trained = train_classifier(lab, lab.features, lab.labels)
    return lab.head(later(interpolated, trained, lab.anchors(), reads=["wise"]))


METHOD = Method("WiSE", _describe, TUNING)
