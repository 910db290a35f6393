"""The base of every section of a spec."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationInfo, field_validator

from widin.core.errors import suggest

Section = TypeVar("Section", bound="Settings")
Value = TypeVar("Value")

# Settings that cannot change a result, and so stay out of stage ids.
UNHASHED = frozenset({"workers", "micro_batch"})


class Settings(BaseModel):
    """Immutable, and unforgiving of unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and _is_number(annotation):
            raise ValueError(f"expected a number, not {str(value).lower()}")
        return value

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A validated copy with some dotted keys changed."""
        tree = self.model_dump()
        for key, value in values.items():
            assign(tree, key, value)
        return self.rebuilt(tree)

    def rebuilt(self, tree: Mapping[str, Any]) -> Self:
        return self.model_validate(tree)

    def part(self, section: type[Section]) -> Section:
        """The values that a narrower section has."""
        return section(**self.model_dump(include=set(section.model_fields)))


def validated(key: str, kind: type[Value], given: Any) -> Value:
    """One section of a spec. Its errors name their keys as the whole spec's would."""
    return TypeAdapter(dict[str, kind]).validate_python({key: given})[key]  # type: ignore[valid-type]


def later_fields(section: type[BaseModel]) -> dict[str, Any]:
    """The compatible value of each field that is marked `AddedLater`, by dotted key."""
    marks = ((key, part) for key, parts in fields_of(section) for part in parts)
    return {key: mark.compatible for key, mark in marks if isinstance(mark, AddedLater)}


def fields_of(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each dotted key, with the types and markers of its annotation."""
    for name, info in section.model_fields.items():
        yield f"{prefix}{name}", [*info.metadata, *parts_of(info.annotation)]
        if isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel):
            yield from fields_of(info.annotation, f"{prefix}{name}.")


def parts_of(annotation: Any) -> list[Any]:
    """A type, and every type and marker inside it."""
    return [annotation, *(part for argument in get_args(annotation) for part in parts_of(argument))]


def _is_number(annotation: Any) -> bool:
    types = {part for part in parts_of(annotation) if isinstance(part, type)} - {NoneType}
    return bool(types) and types <= {int, float}


class IsPath:
    """Marks a field that names a file or folder: the spec reader makes it absolute."""


class IsModel:
    """Marks a field like `hf:ID_OR_FOLDER`: the spec reader makes a local path in it absolute."""


@dataclass(frozen=True)
class AddedLater:
    """Marks a field that an earlier release lacked: `smoothing: Annotated[float, AddedLater(0.0)] = 0.0`.

    At its `compatible` value, which gives that release's results, the field stays out of stage ids.
    A sweep of that release goes on with this value, whatever the default is.
    """

    compatible: Any


SpecPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path))), IsPath]
ModelName = Annotated[str, IsModel]


def one_of(known: Collection[str], what: str) -> AfterValidator:
    """Validates a name from a table, such as a method's."""

    def check(name: str) -> str:
        if name not in known:
            raise ValueError(f"there is no {what} '{name}'. {suggest(name, known)}")
        return name

    return AfterValidator(check)


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key in nested dictionaries, making the levels that are missing."""
    *parents, last = key.split(".")
    section_at(tree, parents)[last] = value


def section_at(tree: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The dictionary at the end of these names. A level that is missing, or holds a value, is made anew."""
    for name in names:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    return tree


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, Mapping) and value else {key: value}
    return flat


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted key is one of `sections`, or lies below one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)
