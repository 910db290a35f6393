"""The `cropping:` section of a spec."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from widin.core.settings import AddedLater, ModelName, Settings
from widin.recipe.prompts import Template, fill

Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]

_GUIDE_KEYS = {
    "none": (),
    "detector": ("detector", "query", "passes", "top_k", "min_score", "primary", "square", "shift", "margin"),
    "center": ("center_ratio",),
}
_AUGMENT_KEYS = {
    "none": (),
    "random": ("crops", "pool", "random_side", "seed"),
    "multi_margin": ("crops", "pool", "margins"),
}


class CroppingConfig(Settings):
    guide: Literal["none", "detector", "center"] = "none"
    """What places the crop: nothing, an object detector, or the image's centre."""
    detector: ModelName = "hf:google/owlvit-base-patch32"
    """An OWL-ViT or OWLv2 model."""
    query: Template = "a photo of a {class}"
    """What the detector is asked for each class."""
    passes: Annotated[Literal["multi", "single"], AddedLater("multi")] = "multi"
    """With `single`, the candidates' queries compete, and each box goes to its best query alone."""
    top_k: int = Field(5, ge=1)
    """How many of the whole image's best classes guide the detector, and can win afterwards."""
    min_score: Share = 0.01
    """The least detector score of a usable box. An image with none is classified whole."""
    primary: Literal["best", "union"] = "best"
    """The highest-scoring of the candidates' boxes, or the box around all the usable ones."""
    square: bool = True
    """Square the detector's box on its longer side."""
    shift: Annotated[bool, AddedLater(False)] = True
    """Move a square that overhangs the image inside it. Otherwise it is clipped, and no longer square."""
    margin: Share = 0.2
    """How far each edge of the detector's box moves towards the image's edge. 1 is the whole image."""
    center_ratio: PositiveShare = 0.9
    """The centre crop's share of the image's width and height."""
    augment: Literal["none", "random", "multi_margin"] = "none"
    """One crop, random crops inside it, or a series of margins."""
    crops: int = Field(11, ge=1, le=256)
    """How many crops an augmentation makes of each image."""
    random_side: tuple[PositiveShare, PositiveShare] = (0.9, 1.0)
    """The least and greatest share of the box's sides that a random crop keeps."""
    margins: tuple[Share, Share] = (0.0, 1.0)
    """The first and last margin of `multi_margin`."""
    pool: Literal["mean", "max"] = "mean"
    """How the logits of an image's crops are combined."""
    seed: int = 0
    """With each image's content, fixes its random crops."""

    @field_validator("random_side", "margins")
    @classmethod
    def _ascends(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1]:
            raise ValueError(f"put the smaller number first: [{bounds[1]}, {bounds[0]}]")
        return bounds

    @model_validator(mode="after")
    def _margins_need_a_box(self) -> Self:
        if self.augment == "multi_margin" and self.guide == "none":
            raise ValueError("'augment: multi_margin' needs a box to enlarge: add 'guide: detector'")
        return self

    @property
    def active(self) -> bool:
        return self.guide != "none" or self.augment != "none"

    @property
    def keys_in_use(self) -> list[str]:
        """Those that can change a result under this guide and augmentation."""
        keys = ["guide", "augment", *_GUIDE_KEYS[self.guide], *_AUGMENT_KEYS[self.augment]]
        return [key for key in keys if (key, self.augment) != ("margin", "multi_margin")]

    @property
    def crops_per_image(self) -> int:
        return 1 if self.augment == "none" else self.crops

    def queries(self, class_names: Sequence[str]) -> list[str]:
        return [fill(self.query, name) for name in class_names]
