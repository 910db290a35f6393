"""The `search` section of a spec."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from orchestrator.spec.space import Dimension
from widin.core.settings import Settings, one_of
from widin.recipe.rules import RULES


class SearchSettings(Settings):
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """A total, failed trials included. By default every cell of a grid, or else 20."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    select: Annotated[str, one_of(RULES, "selection rule")] = "source_val"
    balance: bool = False
    """On imbalanced data, choose by balanced accuracy and search the logit adjustment."""
    max_encoders: PositiveInt | None = None
    """The most `candidates` that the saved model may mix."""
    max_model_mb: PositiveFloat | None = None
    """The most megabytes that the saved model's towers and heads may have."""
    min_images_per_second: PositiveFloat | None = None
    """The least speed of its towers, on one worker of this sweep."""
    prune: bool = False
    """Stop a trial that is below the median at projector epoch 1, 3, 9, 27, ..."""
    heads_per_projector: PositiveInt = 4
    """How many trials there are for each projector, or fine-tuned tower. The better ones get more."""
    average: PositiveInt = 1
    """The winner is the average of this many best trials' heads."""
    concurrency: PositiveInt | None = None
    """By default, what the cluster can hold."""
    time_budget_minutes: PositiveFloat | None = None
    """No trial starts later than this after the command did, except the first."""
    time_limit_minutes: PositiveFloat | None = None
    """For the whole command, downloads aside. Encoders and images are left out to keep to it."""
    start_from: list[Annotated[str, Field(min_length=1)]] = []
    """Earlier sweeps to learn from, each a name in the same storage or a folder."""
    space: dict[str, Dimension] = {}

    @property
    def samples_some_key(self) -> bool:
        """Otherwise the search is a grid."""
        return self.sampler != "grid" and not all(dimension.grid for dimension in self.space.values())

    @field_validator("start_from", mode="before")
    @classmethod
    def _one_sweep_needs_no_list(cls, sweeps: Any) -> Any:
        names = sweeps if isinstance(sweeps, list) else [] if sweeps is None else [sweeps]
        return [str(name) if isinstance(name, int | float) else name for name in names]

    @field_validator("space", mode="before")
    @classmethod
    def _null_takes_a_key_out(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        return {key: dimension for key, dimension in space.items() if dimension is not None}
