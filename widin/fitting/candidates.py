"""The encoders that a search chooses among, and the members of a model that mixes them."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat

from widin.core.settings import ModelName, Settings, SpecPath


class Candidate(Settings):
    """An image tower with the text tower and the alignment that suit it."""

    image: ModelName
    text: ModelName | None = None
    """Leave it out to use the image model's own text tower."""
    align: Literal["none", "linear", "finetune"] = "none"
    image_size: int | None = Field(None, ge=8, le=2048)
    """By default `encoders.image_size`."""
    image_weights: SpecPath | None = None

    @property
    def changes(self) -> dict[str, Any]:
        """By dotted key."""
        return {KEYS[name]: value for name, value in self.model_dump(mode="json").items()}


KEYS = {name: "align.mode" if name == "align" else f"encoders.{name}" for name in Candidate.model_fields}
"""The key of a spec that each of a candidate's fields sets."""


class MemberSettings(Settings):
    weight: PositiveFloat
    changes: dict[str, Any] = {}
    """The dotted keys in which the member differs from the spec."""
