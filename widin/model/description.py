"""`model.json`: what a saved model's folder holds, and the checks that it is whole."""

import json
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, Field, field_validator

from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.core.settings import later_fields
from widin.cropping import CroppingConfig, DetectorRef
from widin.data import PixelRange
from widin.data.names import class_key, tidied
from widin.model.calibration import Fitted, Presence
from widin.recipe.encoders import Precision

FORMAT = 4
"""Format 1 lacks `others`, `pixel_range`, `calibration` and `classes_digest`. Format 2 lacks `presence` and
`cropping.passes`. Format 3 lacks `cropping.shift`, `parts` and `pinned_detector`."""
DESCRIPTION = "model.json"


class SavedMember(BaseModel):
    head: list[dict[str, Any]]
    head_fingerprint: str
    precision: Precision
    """Of the embeddings that it was trained and scored on."""
    tower_fingerprint: str | None = Field(None, exclude_if=lambda fingerprint: fingerprint is None)
    """Its sweep's stages know the tower by this, so their embeddings can be found again."""


class Description(SavedMember):
    """It describes the first member itself."""

    format: int
    classes: list[str]
    names: list[str]
    classes_digest: str | None = None
    cropping: CroppingConfig
    detector: str | None
    """The fingerprint of the detector that `cropping` names."""
    files: dict[str, str]
    """The SHA-256 of every other file."""
    about: dict[str, Any]
    others: list[SavedMember] = []
    """The further members."""
    parts: dict[str, str] = {}
    """Each part's file or folder. It is named by its contents, so that a successor can be written beside it."""
    vectors: dict[str, list[dict[str, Any]]] = {}
    """The heads that give the method's inner embeddings, on the tower of the member `vectors_of`."""
    vectors_of: int = 0
    pinned_detector: DetectorRef | None = None
    pixel_range: PixelRange | None = None
    """The `data.pixel_range` that it was trained with."""
    calibration: Fitted | None = None
    presence: Presence | None = None

    def part(self, role: str) -> str:
        """Before format 4, a part's role was its path."""
        return self.parts.get(role, role)

    @field_validator("cropping", mode="before")
    @classmethod
    def _as_it_was_saved(cls, cropping: Any) -> Any:
        return later_fields(CroppingConfig) | cropping if isinstance(cropping, dict) else cropping


def read_description(folder: Path) -> Description:
    try:
        content = json.loads((folder / DESCRIPTION).read_bytes())
        newer = content["format"] > FORMAT
        description = None if newer else Description.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder} holds no saved model. Give a folder like runs/sweeps/NAME/model."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder) from error
    if description is None:
        raise InputError(f"{folder} has format {content['format']}, which needs a newer widin-orch.")
    if description.presence and len(description.presence.offsets) != len(description.classes):
        raise damaged(folder)
    if not _has_its_own_classes(description):
        raise damaged(folder, "has other classes than the model was trained with, or another order")
    for name in (*description.files, *description.parts.values()):
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise damaged(folder, f"lists {name}, which is outside its folder")
    for name, digest in description.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged. Run its sweep again to rewrite it.")
    return description


def damaged(folder: Path, fault: str = "is damaged") -> InputError:
    return InputError(f"{folder / DESCRIPTION} {fault}. Run its sweep again to rewrite it.")


def _has_its_own_classes(description: Description) -> bool:
    classes, names = description.classes, description.names
    if description.format > 1:
        return description.classes_digest == digest_of(classes, names)
    # Format 1 has no digest. But a class that was moved is out of its sorted order, and not beside its name.
    worded = [*map(tidied, classes)]
    moved = worded != names and sorted(worded) == sorted(names) and classes != sorted(classes, key=class_key)
    return len(classes) == len(names) and not moved
