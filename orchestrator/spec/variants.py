"""The models that a search space can reach, so that each is checked before a trial meets it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from orchestrator.spec.messages import explain
from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Params, Space, cells_of
from orchestrator.storage.records import Scalar
from widin.core.errors import InputError, suggest
from widin.core.settings import flatten, is_within
from widin.recipe.ensemble import EnsembleSettings

# These are resolved on the driver, so every value must be known beforehand.
LISTED = ("candidate", "encoders", "cropping.detector")


def variants_of(spec: Spec) -> Iterator[EnsembleSettings]:
    for key, dimension in spec.search.space.items():
        where = f"search.space.{key}"
        _check_searchable(spec, key, where)
        for other in dimension.when:
            _check_searchable(spec, other, f"{where}.when")
        if is_within(key, LISTED) and not (dimension.choice or dimension.grid):
            raise InputError("List this key's values, with choice or grid.", where)
        if spec.search.sampler == "grid" and dimension.values is None:
            raise InputError("The grid sampler needs listed values. Use grid, choice or randint here.", where)
    space = spec.space
    for key, dimension in space.dimensions.items():
        where = f"search.space.{key}"
        for other, allowed in dimension.when.items():
            possible = space.dimensions[other].values if other in space.dimensions else None
            if possible and (
                never := [value for value in allowed if value not in possible and value != space.own[other]]
            ):
                raise InputError(
                    f"{other} is never {never[0]!r}. {suggest(never[0], map(str, possible))}", where
                )
        for value in dimension.samples:
            yield changed(spec.ensemble, {key: value} | _reachable(space, {key: value}), where)
    listed = (key for key in space.dimensions if is_within(key, (*LISTED, "cropping.guide")))
    for cell in cells_of({key: _values_of(space, key) for key in listed}):
        yield changed(spec.ensemble, _reachable(space, cell, forced=False), "search.space")


def _values_of(space: Space, key: str) -> list[Scalar]:
    dimension = space.dimensions[key]
    return [*([] if dimension.when else [space.own[key]]), *dimension.samples]


def _reachable(space: Space, values: Params, forced: bool = True) -> Params:
    """A point with these values that a trial could have. With `forced`, their keys' conditions are met.

    A key that does not apply to the spec's own point never has the spec's own value in a trial.
    """
    own = space.own_point()
    met = space.point_with(values if forced else {})
    given = {key: value for key, value in met.items() if key in own or value != space.own[key]} | values
    return space.point(lambda key: given.get(key, own.get(key, space.dimensions[key].samples[0])))


def _check_searchable(spec: Spec, key: str, where: str) -> None:
    own = flatten(spec.ensemble.model_dump())
    if key == "seed" or key.startswith("restyle.select_"):
        raise InputError(f"All trials share {key}, so that they can be compared.", where)
    if key not in own:
        raise InputError(f"'{key}' is no setting of a stage or a method. {suggest(key, own)}", where)


def changed(settings: EnsembleSettings, values: Mapping[str, Any], where: str) -> EnsembleSettings:
    with blaming(where):
        return settings.with_values(values)


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(" ".join(f"{key}: {text}" for key, text in explain(error).items()), where) from None
    except InputError as error:
        raise InputError(f"{error.key}: {error}" if error.key else str(error), where) from None
