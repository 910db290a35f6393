"""A model as a folder of safetensors and JSON that holds its own image towers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from widin.core.devices import native_bf16
from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.core.stage import Tensors
from widin.cropping import DetectorRef, resolve_detector
from widin.data import PixelRange
from widin.encoders import ImageEncoder, load_image_tower, save_image_tower
from widin.model.calibration import Calibration, Presence
from widin.model.description import (
    DESCRIPTION,
    FORMAT,
    Description,
    SavedMember,
    damaged,
    read_description,
)
from widin.model.head import Head
from widin.model.kinds import ONE_CLASS, SEVERAL_CLASSES
from widin.model.scoring import Member, Model
from widin.model.towers import Precision

HEAD, TOWER, CALIBRATION = "head.safetensors", "image_tower", "calibration.safetensors"


@dataclass(frozen=True)
class Opened:
    description: Description
    model: Model
    calibration: Calibration | None


def save(
    model: Model,
    classes: Sequence[str],
    folder: Path,
    about: dict[str, Any],
    pixel_range: PixelRange | None = None,
    calibration: Calibration | Presence | None = None,
) -> None:
    """A multi-label model needs a `Presence`."""
    presence, calibration = (calibration, None) if isinstance(calibration, Presence) else (None, calibration)
    first, *others = (
        _save_member(member, _member_folder(folder, at)) for at, member in enumerate(model.members)
    )
    if calibration:
        _save_tensors(calibration.tensors, folder / CALIBRATION)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != DESCRIPTION)
    description = Description(
        **first.model_dump(),
        format=FORMAT,
        classes=list(classes),
        names=list(model.names),
        classes_digest=digest_of(list(classes), list(model.names)),
        cropping=model.cropping,
        detector=model.detector and model.detector.fingerprint,
        files={path.relative_to(folder).as_posix(): file_digest(path) for path in files},
        about=about,
        others=others,
        pixel_range=pixel_range,
        calibration=calibration.fitted if calibration else None,
        presence=presence,
    )
    (folder / DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")


def open_model(
    folder: str | os.PathLike[str], device: torch.device, trust_code: bool, precision: Precision | None
) -> Opened:
    path = Path(os.path.expanduser(folder))
    if (path / "model" / DESCRIPTION).is_file():
        path = path / "model"
    description = read_description(path)
    # fp32 gives the same answers on any machine and in ONNX. Format 1 keeps the precision that it always had.
    precision = precision or (description.precision if description.format == 1 else "fp32")
    if not native_bf16(device):  # Emulated bf16 is many times slower than fp32, and no closer to the truth.
        precision = "fp32"
    members = [
        _read_member(path, description, at, precision, trust_code)
        for at in range(1 + len(description.others))
    ]
    kind = SEVERAL_CLASSES if description.presence else ONE_CLASS
    model = Model(members, description.names, description.cropping, _detector(description), kind)
    if description.calibration is None:
        return Opened(description, model, None)
    if CALIBRATION not in description.files:
        raise damaged(path)
    return Opened(description, model, Calibration(description.calibration, load_file(path / CALIBRATION)))


def _member_folder(folder: Path, at: int) -> Path:
    return folder / f"member-{at + 1}" if at else folder


def _save_tensors(tensors: Tensors, file: Path) -> None:
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, file)


def _save_member(member: Member, folder: Path) -> SavedMember:
    folder.mkdir(parents=True, exist_ok=True)
    head = member.head
    save_image_tower(member.tower.load(), folder / TOWER)
    _save_tensors(head.tensors(), folder / HEAD)
    return SavedMember(
        head=head.structure(), head_fingerprint=head.fingerprint, precision=member.tower.precision
    )


def _read_member(
    folder: Path, description: Description, at: int, precision: Precision, trust_code: bool
) -> Member:
    saved, files = [description, *description.others][at], _member_folder(folder, at)
    try:
        head = Head.restore(saved.head, load_file(files / HEAD))
    except (KeyError, TypeError, FileNotFoundError) as error:
        raise damaged(folder) from error
    if head.fingerprint != saved.head_fingerprint:
        raise damaged(folder)
    if head.width != len(description.classes):
        raise damaged(folder, f"lists {len(description.classes)} classes, and the model has {head.width}")
    if any(text.get("trust_code") for text in head.text_towers) and not trust_code:
        raise InputError(
            f"{folder} may run its text tower's code. If you trust it, load it with trust_code=True."
        )
    encoder = load_image_tower(files / TOWER, trust_code=trust_code)
    return Member(_LoadedTower(encoder, precision, digest_of(description.files, at)), head)


def _detector(description: Description) -> DetectorRef | None:
    if description.detector is None:
        return None
    detector = resolve_detector(description.cropping.detector)
    if detector.fingerprint != description.detector:
        raise InputError(f"The detector {detector.name} is not the one that this model was saved with.")
    return detector


@dataclass(frozen=True)
class _LoadedTower:
    encoder: ImageEncoder
    precision: Precision
    fingerprint: str

    def load(self) -> ImageEncoder:
        return self.encoder
