"""The settings that all methods share."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from widin.core.settings import AddedLater, Settings, one_of
from widin.cropping import CroppingConfig
from widin.encoders import EncodersConfig
from widin.encoders.prompts import PromptSettings
from widin.restyle import FAMILIES, HALVES
from widin.training.alignment import AlignSettings
from widin.training.heads import HeadSettings
from widin.training.projector import LossSettings, ProjectorSettings

Families = Annotated[tuple[Annotated[str, one_of(FAMILIES, "style")], ...], Field(min_length=1)]


class RestyleSettings(Settings):
    train_views: Annotated[int, Field(ge=0, le=64)] = 0
    """How many restyled views of each training image join the training set."""
    train_families: Families = tuple(HALVES[0])
    select_families: Families = tuple(HALVES[1])
    """The styles that `select: shifted_val` scores trials on."""
    select_images: PositiveInt = 500
    """At most this many validation images are restyled."""
    assign: Annotated[Literal["content", "position"], AddedLater("position")] = "content"
    """What decides an image's training styles, and whether it is among `select_images`.

    By `content`, an image keeps its views, and their stored embeddings, when other images come and go.
    """

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if both := set(self.train_families) & set(self.select_families):
            raise ValueError(
                f"a style cannot serve both for training and for choosing: {', '.join(sorted(both))}"
            )
        return self


class BlendSettings(Settings):
    zero_shot: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The zero-shot classifier's share of the logits."""
    average_with: list[dict[str, Any]] = []
    """Further heads to average with, each given by the dotted keys in which it differs."""


class Sections(Settings):
    seed: NonNegativeInt = 0
    encoders: EncodersConfig
    align: AlignSettings = AlignSettings()
    method: str = "widin"
    prompts: PromptSettings = PromptSettings()
    projector: ProjectorSettings = ProjectorSettings()
    head: HeadSettings = HeadSettings()
    loss: LossSettings = LossSettings()
    restyle: RestyleSettings = RestyleSettings()
    blend: BlendSettings = BlendSettings()
    cropping: CroppingConfig = CroppingConfig()

    def section(self, method: str) -> Any:
        """A method's own settings, or None where it has none."""
        return getattr(self, method, None)
