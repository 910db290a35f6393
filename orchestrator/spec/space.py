"""The search space: distributions by dotted key, each perhaps conditional on other keys."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from orchestrator.storage.records import Scalar
from widin.core.errors import InputError
from widin.core.settings import Settings

Params = dict[str, Scalar]
KINDS = ("uniform", "loguniform", "randint", "choice", "grid")
Values = Annotated[list[Scalar], Field(min_length=1)]
OneNeedsNoList = BeforeValidator(lambda given: given if isinstance(given, list) else [given])


class Dimension(Settings):
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    randint: tuple[int, int] | None = None
    """The upper end is left out, as in Ray Tune."""
    choice: Values | None = None
    grid: Values | None = None
    """Trials take every combination of grid values in turn, whatever the sampler."""
    when: dict[str, Annotated[Values, OneNeedsNoList]] = {}
    """The key is searched only while each of these keys has one of the given values."""

    @field_validator("choice", "grid", mode="before")
    @classmethod
    def _single_values(cls, values: Any) -> Any:
        if isinstance(values, list) and any(isinstance(value, list | dict | set) for value in values):
            raise ValueError("choices are single values. Search prompt sets by name, with prompts.use")
        if isinstance(values, list) and len(set(values)) < len(values):
            raise ValueError("a value is given twice")
        return values

    @model_validator(mode="after")
    def _one_sound_distribution(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(KINDS)}, as in {{loguniform: [1e-4, 1e-2]}}")
        if (bounds := self.uniform or self.loguniform or self.randint) and bounds[0] >= bounds[1]:
            raise ValueError(f"the range {list(bounds)} is empty. Write [low, high], with low below high")
        if self.loguniform and self.loguniform[0] <= 0:
            raise ValueError("a loguniform range must start above 0. Use uniform to include 0")
        return self

    @property
    def values(self) -> Sequence[Scalar] | None:
        """None for a continuous range."""
        return range(*self.randint) if self.randint else self.choice or self.grid

    def holds(self, value: Scalar) -> bool:
        if bounds := self.uniform or self.loguniform:
            return isinstance(value, int | float) and bounds[0] <= value <= bounds[1]
        return value in (self.values or ())

    @property
    def samples(self) -> Sequence[Scalar]:
        """Enough values to show whether the key accepts them all."""
        if bounds := self.uniform or self.loguniform:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
        return [self.randint[0], self.randint[1] - 1] if self.randint else self.values or []


@dataclass(frozen=True)
class Space:
    dimensions: Mapping[str, Dimension]
    """A key comes after those that it depends on."""
    own: Mapping[str, Any]
    """The spec's own values, by dotted key."""

    @classmethod
    def ordered(cls, dimensions: Mapping[str, Dimension], own: Mapping[str, Any]) -> "Space":
        graph = {key: [other for other in dimensions[key].when if other in dimensions] for key in dimensions}
        try:
            return cls({key: dimensions[key] for key in TopologicalSorter(graph).static_order()}, own)
        except CycleError as error:
            cycle = error.args[1]
            raise InputError(
                f"The conditions go in a circle: {' -> '.join(cycle)}.", f"search.space.{cycle[0]}"
            ) from None

    def applies(self, key: str, params: Params) -> bool:
        """A condition on a searched key fails where that key does not apply itself."""
        return all(
            (other in params or other not in self.dimensions)
            and params.get(other, self.own[other]) in allowed
            for other, allowed in self.dimensions[key].when.items()
        )

    def point(self, draw: Callable[[str], Scalar]) -> Params:
        """A value for each key that applies."""
        params: Params = {}
        for key in self.dimensions:
            if self.applies(key, params):
                params[key] = draw(key)
        return params

    def own_point(self) -> Params:
        return self.point(self.own.__getitem__)

    def outside(self, params: Params) -> list[str]:
        """The keys whose values the space does not hold."""
        return [key for key, value in params.items() if not self.dimensions[key].holds(value)]

    def point_with(self, values: Params) -> Params:
        """The spec's own point with these values, and with the conditions of their keys met."""
        wanted = dict(values)
        for key in reversed(list(self.dimensions)):
            for other, allowed in self.dimensions[key].when.items() if key in wanted else ():
                if other in self.dimensions:
                    wanted.setdefault(other, self.own[other] if self.own[other] in allowed else allowed[0])
        return self.point(lambda key: wanted.get(key, self.own[key]))

    @property
    def finite(self) -> bool:
        return all(dimension.values is not None for dimension in self.dimensions.values())

    def size(self, fixed: Params, params: Params | None = None, depth: int = 0) -> float:
        """How many points have the `fixed` values. Infinite where a continuous range applies to any."""
        params = params or {}
        if depth == len(self.dimensions):
            return 1
        key = list(self.dimensions)[depth]
        if not self.applies(key, params):
            return self.size(fixed, params, depth + 1)
        if (values := [fixed[key]] if key in fixed else self.dimensions[key].values) is None:
            return math.inf
        if not any(key in dimension.when for dimension in self.dimensions.values()):
            return len(values) * self.size(fixed, params, depth + 1)
        return sum(self.size(fixed, params | {key: value}, depth + 1) for value in values)

    def cells(self, params: Params | None = None, depth: int = 0) -> Iterator[Params]:
        """Every point of a finite space."""
        params = params or {}
        if depth == len(self.dimensions):
            yield params
            return
        key = list(self.dimensions)[depth]
        if not self.applies(key, params):
            yield from self.cells(params, depth + 1)
            return
        for value in self.dimensions[key].values or ():
            yield from self.cells(params | {key: value}, depth + 1)


def cells_of(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the keys' values."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
