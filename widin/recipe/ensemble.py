"""The keys that make a model of several heads. All are ways to write one list of components."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from widin.core.errors import InputError, suggest
from widin.core.settings import AddedLater, Settings
from widin.recipe.encoders import Candidate
from widin.recipe.sections import Recipe

ZERO_SHOT = "zero_shot"
DEFAULT_BASELINES = (ZERO_SHOT, "linear_probe")
# What a baseline goes without, so that it is the plain method on whole images.
PLAIN = {"cropping": {}, "blend": {}, "members": [], "restyle.train_views": 0}


class BlendSettings(Settings):
    zero_shot: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The zero-shot classifier's share of the logits."""
    check_names: Annotated[bool, AddedLater(False)] = False
    """Shrinks that share, down to nothing, where zero-shot gets the source's labelled images wrong.

    Aligned towers get no share: they were trained on those images, and would pass whatever the names.
    """
    average_with: list[dict[str, Any]] = []
    """Further heads to average with, each given by the dotted keys in which it differs."""


class MemberSettings(Settings):
    weight: PositiveFloat
    changes: dict[str, Any] = {}
    """The dotted keys in which the member differs from the spec."""
    trial: NonNegativeInt | None = Field(None, exclude_if=lambda trial: trial is None)
    """Where a sweep found it."""


@dataclass(frozen=True)
class Component:
    weight: float
    recipe: Recipe
    trial: int | None = None
    blend: BlendSettings | None = None
    """A head that is to be blended has this, and so has any zero-shot classifier that follows it in the list."""

    @property
    def checks_names(self) -> bool:
        return self.blend is not None and self.blend.check_names

    @property
    def is_blended_in(self) -> bool:
        return self.blend is not None and self.recipe.method == ZERO_SHOT


class EnsembleSettings(Recipe):
    candidates: dict[str, Candidate] = {}
    """Encoders by name. A search tries each, and mixes those that help."""
    candidate: str | None = None
    """The one in use, which sets `encoders` and `align.mode`. By default the first."""
    members: list[MemberSettings] = []
    """With these, the model is their weighted sum."""
    blend: BlendSettings = BlendSettings()

    @model_validator(mode="after")
    def _known_candidate(self) -> Self:
        if self.candidate is not None and self.candidate not in self.candidates:
            raise InputError(
                f"there is no candidate '{self.candidate}'. {suggest(self.candidate, self.candidates)}",
                "candidate",
            )
        return self

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A `candidate` brings its encoders, and an `encoders.image` alone is no candidate's."""
        if chosen := self.candidates.get(values.get("candidate", "")):
            return super().with_values(chosen.changes | dict(values))
        own_encoder = values.keys() & {"encoders", "encoders.image"}
        return super().with_values({"candidate": None, **values} if own_encoder else values)

    @cached_property
    def components(self) -> list[Component]:
        """Their weights add up to 1."""
        if self.members:
            terms = [
                (member.weight, {**member.changes, "members": []}, member.trial) for member in self.members
            ]
        elif self.blend.average_with:
            terms = [
                (1, {"blend.average_with": []} | changes, None) for changes in ({}, *self.blend.average_with)
            ]
        else:
            recipe = Recipe.model_validate(
                {name: getattr(self, name) for name in Recipe.model_fields}, context=self.loaded
            )
            if not (share := self.blend.zero_shot) or self.method == ZERO_SHOT:
                return [Component(1, recipe)]
            if self.blend.check_names and self.align.mode != "none":
                return [Component(1, recipe, blend=self.blend)]
            zero_shot = recipe.model_copy(update={"method": ZERO_SHOT})
            return [
                Component(1 - share, recipe, blend=self.blend),
                Component(share, zero_shot, blend=self.blend),
            ]
        total = sum(weight for weight, _, _ in terms)
        return [
            replace(component, weight=component.weight * weight / total, trial=trial)
            for weight, changes, trial in terms
            for component in self.with_values(changes).components
        ]
