"""The nearest class prompt wins."""

from widin.core.graph import Node
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.kinds import SEVERAL_CLASSES


def _describe(lab: Lab, _: None) -> Node[Head]:
    return lab.zero_shot()


METHOD = Method(
    "zero-shot",
    _describe,
    aligned_label="aligned",
    training_images="none",
    other_kinds={SEVERAL_CLASSES: _describe},
)
