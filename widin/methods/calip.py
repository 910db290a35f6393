"""CALIP (Guo et al. 2023): zero-shot, with attention between an image's patches and the class texts."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from widin.core.errors import InputError
from widin.core.graph import Node, later
from widin.core.hashing import digest_of
from widin.core.stage_ids import describe
from widin.encoders import ImageEncoder, has_patches
from widin.encoders.attending import AttendingEncoder
from widin.fitting.lab import ZERO_SHOT_SCALE, Lab, zero_shot_layer
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import UNIT, Layer, unit
from widin.model.towers import Tower
from widin.recipe.encoders import Precision
from widin.recipe.methods import CalipSettings


@dataclass(frozen=True, eq=False)
class _AttendingTower:
    base: Tower
    texts: Tensor
    sharpness: float

    @property
    def precision(self) -> Precision:
        return self.base.precision

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(
            self.base.ref.fingerprint, self.precision, None, describe((self.texts, self.sharpness))
        )

    def load(self) -> ImageEncoder:
        return AttendingEncoder(self.base.load(), self.texts, self.sharpness)


def _tower(lab: Lab) -> Node[_AttendingTower]:
    def tower(anchors: Tensor) -> _AttendingTower:
        return _AttendingTower(lab.frozen_tower(), unit(anchors), lab.recipe.section("calip").sharpness)

    return later(tower, lab.zero_shot_anchors(), reads=["method", "align.mode", "calip.sharpness"])


def _head(anchors: Tensor, settings: CalipSettings) -> Head:
    classes, width = anchors.shape

    def columns(start: int, count: int) -> Layer:
        return Layer("columns", options={"start": start, "stop": start + count})

    return Head.sum(
        [
            (1.0, Head.of(columns(0, width), UNIT, zero_shot_layer(anchors))),
            (ZERO_SHOT_SCALE * settings.text_weight, Head.of(columns(width, classes))),
            (ZERO_SHOT_SCALE * settings.image_weight, Head.of(columns(width + classes, classes))),
        ]
    )


def _check(lab: Lab) -> None:
    trained_together = lab.towers.joint and lab.recipe.align.mode == "none"
    if not (trained_together and has_patches(lab.towers.image)):
        cause = (
            "pools its patches by a head of its own, so only the whole image lies in the text's space"
            if trained_together
            else "meets a text tower only through an alignment, which is trained on whole images"
        )
        raise InputError(
            f"calip needs patch features in the text's space, and {lab.recipe.encoders.image} {cause}. "
            "Use a CLIP model, such as open_clip:ViT-B-16/openai, with no alignment.",
            "encoders.image",
        )


METHOD = Method(
    "CALIP",
    lambda lab, settings: later(_head, lab.zero_shot_anchors(), settings, reads=["calip"]),
    {"calip.text_weight": (0.3, 1.0, 3.0), "calip.image_weight": (0.01, 0.1, 1.0)},
    training_images="none",
    check=_check,
    tower=_tower,
)
