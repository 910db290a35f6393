"""Every key of a spec: a model's settings, plus its data, its search, its comparison and its resources."""

import re
import unicodedata
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from orchestrator.spec.resources import ResourceSettings
from orchestrator.spec.search_settings import SearchSettings
from orchestrator.spec.space import Params, Space
from orchestrator.storage.results import BEST
from widin.core.settings import Settings, SpecPath, flatten
from widin.data import DataConfig
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.methods import MethodName
from widin.recipe.rules import RULES


class CompareSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    baselines: list[MethodName] | None = None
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
        if BEST in rows:
            raise ValueError(f"the name '{BEST}' is the winner's. Choose another")
        return {
            name: flatten(row) if isinstance(row, dict) else row
            for name, row in rows.items()
            if row is not None
        }


class StudySettings(Settings):
    protocol: Literal["leave-one-out", "each-source"] | None = None
    repeats: Annotated[int, Field(ge=1, le=20)] = 1
    """How often each fold is run, with another split and other seeds."""


class Published(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    where: str
    """The paper and table, and the set-up that its figures are for."""
    rows: dict[str, dict[str, float]]


class Origin(Settings):
    """What a `best.yaml` was found on."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    data: dict[str, str] = {}
    """Each domain's fingerprint."""
    revisions: dict[str, str] = {}
    precision: Literal["fp32", "bf16"] | None = None
    """What `auto` meant, where a precision is `auto`."""
    int8: list[str] = []
    """The image towers for which `fast` meant int8."""


class Spec(EnsembleSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    data: DataConfig
    search: SearchSettings = SearchSettings()
    compare: CompareSettings = CompareSettings()
    resources: ResourceSettings = ResourceSettings()
    published: Published | None = None
    origin: Origin | None = None
    study: StudySettings = StudySettings()
    plugin_path: list[SpecPath] = []
    """Folders to look for plug-ins in, before the spec's own."""
    refit: bool = False
    """Once the choice is made, trains the saved model and every row on the validation images too."""
    final_fit: bool = False
    """Also trains the winner on all of the source's images, and saves it beside the scored model."""

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        # Many scripts write vowels as marks, which \w leaves out.
        letters = "".join("a" if unicodedata.category(letter).startswith("M") else letter for letter in name)
        if not re.fullmatch(r"\w[\w.+() -]{0,99}(?<! )", letters):
            raise ValueError("a name becomes a folder: use up to 100 letters, digits, spaces and . _ - + ( )")
        return name

    @cached_property
    def ensemble(self) -> EnsembleSettings:
        """The model's own keys, with every setting of each plug-in, so that they can be searched."""
        plugins = {
            plugin.name: found for plugin in self.loaded.values() if (found := plugin.settings(self.plugins))
        }
        tree = self.model_dump(include=set(EnsembleSettings.model_fields)) | {"plugins": plugins}
        return EnsembleSettings.model_validate(tree, context=self.loaded)

    @cached_property
    def starts(self) -> list[Params]:
        """The first trials. Cross-validation holds the rest against the spec's own settings on each candidate."""
        space = self.space
        if RULES[self.search.select].images != "folds" or "candidate" not in space.dimensions:
            return [space.own_point()]
        # A key with one value is no choice, but a setting that a candidate needs.
        fixed = {
            key: values[0]
            for key, found in space.dimensions.items()
            if len(values := found.values or ()) == 1
        }
        heaviest_first = sorted(self.candidates, key=lambda name: -self.candidates[name].prior)
        return [space.point({**space.own, **fixed, "candidate": name}.__getitem__) for name in heaviest_first]

    @cached_property
    def space(self) -> Space:
        return Space.ordered(self.search.space, flatten(self.ensemble.model_dump(mode="json")))
