"""Turns validation errors into sentences that name the key, its line and the likely fix."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from orchestrator.spec.document import Document
from orchestrator.spec.schema import Spec
from widin.core.errors import InputError, suggest
from widin.core.settings import parts_of


@contextmanager
def located(document: Document) -> Iterator[None]:
    """Adds where its key was set to any error about the spec."""

    def line(message: str, key: str | None) -> str:
        return ": ".join(filter(None, (key and document.origin(key), key, message)))

    try:
        yield
    except ValidationError as error:
        raise InputError("\n".join(line(message, key) for key, message in explain(error).items())) from None
    except InputError as error:
        raise InputError(line(str(error), error.key)) from None


def explain(error: ValidationError) -> dict[str, str]:
    """One message for each key at fault."""
    messages: dict[str, str] = {}
    for fault in error.errors():
        cause = fault.get("ctx", {}).get("error")
        # The members of a union add their own names to the location.
        unknown = fault["loc"][-1:] if fault["type"] == "extra_forbidden" else ()
        path = [str(part) for part in fault["loc"] if part in unknown or not _is_type_name(part)]
        messages.setdefault(getattr(cause, "key", None) or ".".join(path), _sentence(fault, path))
    return messages


def _is_type_name(part: str | int) -> bool:
    return isinstance(part, int) or "[" in part or part in ("bool", "int", "float", "str", "none")


def _sentence(fault: Mapping[str, Any], path: Sequence[str]) -> str:
    given = fault["input"]
    if fault["type"] == "extra_forbidden":
        if list(path[:2]) == ["search", "space"] and isinstance(given, dict):
            return f"Write a searched key as one dotted name: {'.'.join(path[2:])}."
        if len(path) == 1 and path[0] in Spec.model_fields:
            return "The whole sweep shares it, so a row or an averaged head cannot change it."
        return f"Unknown key. {_likely_key(path)}"
    if fault["type"] == "missing":
        return "This key is required." if isinstance(given, dict) else "Give two values: [low, high]."
    if fault["type"] == "value_error":
        text = str(fault["ctx"]["error"])
        return text[0].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
    if fault["type"] in ("model_type", "dict_type"):
        keys = _keys_at(path)
        return f"Expected a section{f' with keys such as {keys[0]}' if keys else ''}, not {given!r}."
    if fault["type"] == "literal_error":
        allowed = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{given!r} is not allowed. {suggest(given, allowed)}"
    hint = " Write a list in brackets: [...]." if fault["type"] in ("list_type", "tuple_type") else ""
    if fault["type"] == "string_type" and isinstance(given, dict):
        hint = " Put text with braces in quotes."
    return f"{fault['msg'].replace('Input should', 'It should')}; got {str(given)[:80]!r}.{hint}"


def _likely_key(path: Sequence[str]) -> str:
    *parents, name = path
    siblings = _keys_at(parents)
    if "." in name and not parents:
        return "Nest the parts of a dotted key under each other."
    homes = [f"{section}.{name}" for section in Spec.model_fields if name in _keys_at([section])]
    return f"It belongs at {' or '.join(homes)}." if homes and not parents else suggest(name, siblings)


def _keys_at(path: Sequence[str]) -> list[str]:
    annotation: Any = Spec
    for name in path:
        if (model := _model_in(annotation)) is None:
            return []
        is_entry = getattr(annotation, "__origin__", None) is dict
        annotation = model if is_entry else getattr(model.model_fields.get(name), "annotation", None)
    model = _model_in(annotation)
    return list(model.model_fields) if model else []


def _model_in(annotation: Any) -> type[BaseModel] | None:
    types = (part for part in parts_of(annotation) if isinstance(part, type))
    return next((kind for kind in types if issubclass(kind, BaseModel)), None)
