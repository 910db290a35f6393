"""cRT (Kang et al. 2020): the classifier is trained again, with every class equally likely."""

from typing import Literal

from widin.core.graph import Node, later
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.recipe.methods import DecoupledSettings, RebalancedSettings
from widin.training.adapter import adapter_head
from widin.training.decoupling import REBALANCE, UNBALANCED


def rebalanced(
    lab: Lab, settings: RebalancedSettings, learn: Literal["weights", "scales"] = "weights"
) -> Node[Head]:
    first = settings.part(DecoupledSettings)
    trained = lab.on_embeddings(UNBALANCED, settings=first)
    second = first.model_copy(update={"epochs": settings.balanced_epochs})
    return later(
        adapter_head, trained, lab.on_embeddings(REBALANCE, trained=trained, learn=learn, settings=second)
    )


METHOD = Method("cRT with frozen embeddings", rebalanced, {"crt.lr": (0.01, 0.03, 0.1)}, uses_text=False)
