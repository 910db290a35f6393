"""A recipe: every setting of one head."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, create_model, model_validator

from widin.core.settings import AddedLater, Settings, one_of
from widin.recipe.cropping import CroppingConfig
from widin.recipe.encoders import EncodersConfig
from widin.recipe.methods import METHODS, MethodName
from widin.recipe.prompts import PromptSettings
from widin.recipe.training import AlignSettings, HeadSettings, LossSettings, ProjectorSettings

# Disjoint, so that one can train and the other choose. Each has line drawing, flat colour,
# painting, a change of colour and a loss of quality.
TRAINING_STYLES = ("edges", "threshold", "cartoon", "strokes", "colour_shift", "noise")
CHOOSING_STYLES = ("pencil", "posterise", "oil", "solarise", "blur", "texture")
STYLES = ("camera", *TRAINING_STYLES, *CHOOSING_STYLES)
Families = Annotated[tuple[Annotated[str, one_of(STYLES, "style")], ...], Field(min_length=1)]


class RestyleSettings(Settings):
    train_views: Annotated[int, Field(ge=0, le=64)] = 0
    """How many restyled views of each training image join the training set."""
    train_images: Annotated[PositiveInt | None, AddedLater(None)] = 2000
    """At most this many training images get views. Large data are varied already, and slow to embed."""
    train_families: Families = TRAINING_STYLES
    select_families: Families = CHOOSING_STYLES
    """The styles that `select: shifted_val` scores trials on."""
    select_images: PositiveInt = 500
    """At most this many validation images are restyled."""
    assign: Annotated[Literal["content", "position"], AddedLater("position")] = "content"
    """What decides an image's training styles, and whether it is among `select_images`.

    By `content`, an image keeps its views, and their stored embeddings, when other images come and go.
    """

    def rows_for(self, images: int) -> int:
        """How many the images and their views make."""
        return images + self.train_views * min(images, self.train_images or images)

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if both := set(self.train_families) & set(self.select_families):
            raise ValueError(
                f"a style cannot serve both for training and for choosing: {', '.join(sorted(both))}"
            )
        return self


class _Shared(Settings):
    seed: NonNegativeInt = 0
    encoders: EncodersConfig
    align: AlignSettings = AlignSettings()
    method: MethodName = "widin"
    prompts: PromptSettings = PromptSettings()
    projector: ProjectorSettings = ProjectorSettings()
    head: HeadSettings = HeadSettings()
    loss: LossSettings = LossSettings()
    restyle: RestyleSettings = RestyleSettings()
    cropping: CroppingConfig = CroppingConfig()
    plugins: dict[str, dict[str, Any]] = {}
    """The settings of users' own methods, by name."""


if TYPE_CHECKING:
    _WithMethods = _Shared
else:
    _sections = {name: (section, section()) for name, section in METHODS.items() if section}
    _WithMethods = create_model("_WithMethods", __base__=_Shared, **_sections)


class Recipe(_WithMethods):
    """It is validated with its plug-ins as the context, and carries them wherever it is fitted."""

    _loaded: Mapping[str, Any] = PrivateAttr()

    def model_post_init(self, context: Any, /) -> None:
        self._loaded = context or {}

    @property
    def loaded(self) -> Mapping[str, Any]:
        """Each `Plugin` of the spec, by how the spec names it."""
        return self._loaded

    def rebuilt(self, tree: Mapping[str, Any]) -> Self:
        return self.model_validate(tree, context=self.loaded)

    def section(self, name: str) -> Any:
        """None for a method that has no settings."""
        return getattr(self, name, None)
