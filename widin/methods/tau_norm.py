"""Tau-normalisation (Kang et al. 2020): each class's weights are divided by a power of their length."""

from widin.core.graph import Node, later
from widin.core.stage import Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.recipe.methods import DecoupledSettings, TauNormSettings
from widin.training.adapter import adapter_head
from widin.training.decoupling import UNBALANCED


def _describe(lab: Lab, settings: TauNormSettings) -> Node[Head]:
    def normalised(trained: Tensors) -> Head:
        lengths = trained["classifier"].norm(dim=1, keepdim=True).clamp(min=1e-12)
        # Lengths relative to their mean change no answer, and keep the logits' scale.
        return adapter_head(
            trained, {"classifier": trained["classifier"] / (lengths / lengths.mean()) ** settings.tau}
        )

    return later(normalised, lab.on_embeddings(UNBALANCED, settings=settings.part(DecoupledSettings)))


METHOD = Method(
    "tau-normalised with frozen embeddings",
    _describe,
    {"tau_norm.tau": (0.25, 0.5, 0.75, 1.0, 1.5)},
    uses_text=False,
)
