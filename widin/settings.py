"""The base of every section of a spec."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    """Immutable, and unforgiving of unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
            raise ValueError(f"expected a number, not {str(value).lower()}")
        return value


class IsPath:
    """Marks a field that names a file or folder: the spec reader makes it absolute."""


class IsModel:
    """Marks a field like `hf:ID_OR_FOLDER`: the spec reader makes a local path in it absolute."""


SpecPath = Annotated[Path, AfterValidator(Path.expanduser), IsPath]
ModelName = Annotated[str, IsModel]
