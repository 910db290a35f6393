"""Every key of a spec: a recipe, plus its data, its search, its comparison and its resources."""

import re
import unicodedata
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator

from orchestrator.results import BEST
from orchestrator.runtime.placement import ResourceSettings
from orchestrator.search.space import Dimension, Space
from widin.data import DataConfig
from widin.errors import suggest
from widin.methods import METHODS
from widin.recipe import Recipe
from widin.selection import RULES
from widin.settings import Settings, flatten


def _one_of(known: dict[str, Any], what: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in known:
            raise ValueError(f"there is no {what} '{name}'. {suggest(name, known)}")
        return name

    return AfterValidator(check)


class SearchSettings(Settings):
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """A total, failed trials included. By default every cell of a grid, or else 20."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    select: Annotated[str, _one_of(RULES, "selection rule")] = "source_val"
    prune: bool = False
    """Stop a trial that is below the median at projector epoch 1, 3, 9, 27, ..."""
    heads_per_projector: PositiveInt = 4
    """How many trials share each projector, or each fine-tuned tower, and differ in cheaper keys."""
    average: PositiveInt = 1
    """The winner is the average of this many best trials' heads."""
    concurrency: PositiveInt | None = None
    """By default, what the cluster can hold."""
    time_budget_minutes: PositiveFloat | None = None
    """No trial starts later than this after the command did, except the first."""
    space: dict[str, Dimension] = {}

    @field_validator("space", mode="before")
    @classmethod
    def _null_takes_a_key_out(cls, space: Any) -> Any:
        return (
            {key: one for key, one in space.items() if one is not None} if isinstance(space, dict) else space
        )


class CompareSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    baselines: list[Annotated[str, _one_of(METHODS, "method")]] | None = None
    """By default zero_shot and linear_probe, where the encoders and the data allow."""
    rows: dict[str, dict[str, Any]] = {}
    """Further rows: a name, and the keys in which it differs from the spec."""
    label: Annotated[str, Field(min_length=1)] | None = None
    """What tables call the spec's own row. By default its method."""
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    details: list[Literal["top_k", "class_frequency", "probes"]] = []

    @field_validator("rows", mode="before")
    @classmethod
    def _by_dotted_key(cls, rows: Any) -> Any:
        if not isinstance(rows, dict):
            return rows
        if taken := [name for name in rows if name == BEST]:
            raise ValueError(f"the name '{taken[0]}' is the winner's. Choose another")
        return {
            name: flatten(row) if isinstance(row, dict) else row
            for name, row in rows.items()
            if row is not None
        }


class Published(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    where: str
    """The paper and table, and the set-up that its figures are for."""
    rows: dict[str, dict[str, float]]


class Spec(Recipe):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    data: DataConfig
    search: SearchSettings = SearchSettings()
    compare: CompareSettings = CompareSettings()
    resources: ResourceSettings = ResourceSettings()
    published: Published | None = None

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        # Many scripts write vowels as marks, which \w leaves out.
        letters = "".join("a" if unicodedata.category(one).startswith("M") else one for one in name)
        if not re.fullmatch(r"\w[\w.+() -]{0,99}(?<! )", letters):
            raise ValueError("a name becomes a folder: use up to 100 letters, digits, spaces and . _ - + ( )")
        return name

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.model_validate(self.model_dump(include=set(Recipe.model_fields)))

    @cached_property
    def space(self) -> Space:
        return Space.ordered(self.search.space, flatten(self.recipe.model_dump(mode="json")))
