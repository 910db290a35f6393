"""The `data` section of a spec: its settings, checked against the table of layouts."""

from typing import Self

from pydantic import field_validator, model_validator

from widin.core.errors import suggest
from widin.data.layouts import LAYOUTS
from widin.data.settings import DataSettings


class DataConfig(DataSettings):
    @field_validator("layout")
    @classmethod
    def _is_a_layout(cls, name: str) -> str:
        if name not in LAYOUTS:
            raise ValueError(f"unknown layout '{name}'. {suggest(name, LAYOUTS)}")
        return name

    @model_validator(mode="after")
    def _has_no_key_of_another_layout(self) -> Self:
        for key in sorted({key for layout in LAYOUTS.values() for key in layout.keys}):
            is_set = getattr(self, key) != DataSettings.model_fields[key].default
            if is_set and key not in LAYOUTS[self.layout].keys:
                owners = " or ".join(name for name, layout in LAYOUTS.items() if key in layout.keys)
                raise ValueError(f"'{key}' belongs to layout {owners}, and the layout is {self.layout}.")
        return self
