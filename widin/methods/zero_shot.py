"""The nearest class prompt wins."""

from widin.methods.base import Method
from widin.model.kinds import SEVERAL_CLASSES

METHOD = Method(
    "zero-shot",
    lambda lab, _: lab.zero_shot(),
    aligned_label="aligned",
    training_images="none",
    other_kinds={SEVERAL_CLASSES: lambda lab, _: lab.zero_shot()},
)
