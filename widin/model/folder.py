"""A model as a folder of safetensors and JSON that holds its own image towers."""

import json
import os
import shutil
import tempfile
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import Tensor

from widin.core.devices import native_bf16, native_int8
from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.core.stage import Tensors, prefixed, under
from widin.cropping import DetectorRef, resolve_detector
from widin.data import PixelRange
from widin.encoders import EncoderRef, ImageEncoder, load_image_tower, save_image_tower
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
from widin.model.layers import UNIT
from widin.model.scoring import Member, Model, Vectors
from widin.recipe.encoders import Precision

HEAD, TOWER = "head.safetensors", "image_tower"
CALIBRATION, SEEN = "calibration.safetensors", "seen.safetensors"
VECTORS = "vectors.safetensors"
VectorKind = Literal["image", "worded", "invariant"]


@dataclass(frozen=True)
class Opened:
    description: Description
    model: Model
    calibration: Calibration | None
    seen: Tensor | None
    """The `marks_of` the images that it was trained or chosen on. None before format 4."""
    trust_code: bool = False

    def embedder(self, kind: VectorKind) -> Member:
        """The tower and the head that give that kind of vector."""
        if kind not in get_args(VectorKind):
            raise InputError(f"kind is 'image', 'worded' or 'invariant', not {kind!r}.")
        vectors = self.model.vectors
        if (head := {"image": Head.of(UNIT), **vectors.heads}.get(kind)) is None:
            raise InputError(
                f"This model has no {kind} vectors. WIDIn gives worded ones where it trains a projector, and "
                "invariant ones where it trains a disentangler. For a model of an earlier release, run its sweep again."
            )
        _require_text_towers(head, "The model", self.trust_code)
        return Member(self.model.members[vectors.member].tower, head)

    @property
    def fingerprint(self) -> str:
        """Of all that decides its answers."""
        precisions = [member.tower.precision for member in self.model.members]
        return digest_of(self.description.model_dump(mode="json"), precisions)

    @property
    def precision_note(self) -> str | None:
        """Where it does not compute as it did when it was scored."""
        saved = [self.description, *self.description.others]
        for scored, member in zip(saved, self.model.members, strict=True):
            if scored.precision != member.tower.precision:
                return (
                    f"The model was scored in {scored.precision}, and computes in {member.tower.precision} here. "
                    "An image that is close to a tie may get another label."
                )
        return None


def save(
    model: Model,
    classes: Sequence[str],
    folder: Path,
    about: dict[str, Any],
    pixel_range: PixelRange | None = None,
    calibration: Calibration | Presence | None = None,
    seen: Tensor | None = None,
) -> Description:
    """A model that is there already stays until this one is whole. A multi-label model needs a `Presence`."""
    presence, calibration = (calibration, None) if isinstance(calibration, Presence) else (None, calibration)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        draft, roles = Path(scratch), []
        for at, member in enumerate(model.members):
            roles += [_role(TOWER, at), _role(HEAD, at)]
            save_image_tower(member.tower.load(), draft / _role(TOWER, at))
            _save_tensors(member.head.tensors(), draft / _role(HEAD, at))
        if calibration:
            roles.append(CALIBRATION)
            _save_tensors(calibration.tensors, draft / CALIBRATION)
        if seen is not None:
            roles.append(SEEN)
            _save_tensors({"marks": seen.unique()}, draft / SEEN)
        if vectors := model.vectors.heads:
            roles.append(VECTORS)
            named = (prefixed(name, head.tensors()) for name, head in vectors.items())
            _save_tensors(dict(ChainMap(*named)), draft / VECTORS)
        moved = {role: _move_in(draft / role, folder) for role in roles}
        first, *others = map(_described, model.members)
        description = Description(
            **first.model_dump(),
            format=FORMAT,
            classes=list(classes),
            names=list(model.names),
            classes_digest=digest_of(list(classes), list(model.names)),
            cropping=model.cropping,
            detector=model.detector and model.detector.fingerprint,
            pinned_detector=model.detector,
            files={name: digest for _, files in moved.values() for name, digest in files.items()},
            parts={role: name for role, (name, _) in moved.items()},
            about=about,
            vectors={name: head.structure() for name, head in vectors.items()},
            vectors_of=model.vectors.member,
            others=others,
            pixel_range=pixel_range,
            calibration=calibration.fitted if calibration else None,
            presence=presence,
        )
        (draft / DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")
        outdated = parts_listed(_description_text(folder)) - {*description.parts.values()}
        (draft / DESCRIPTION).replace(folder / DESCRIPTION)
        for path in folder.iterdir():
            if path.name in outdated:
                shutil.move(path, draft / f"outdated-{path.name}")
    return description


def parts_listed(description: bytes) -> set[str]:
    """The files and folders beside a `model.json` that belong to it. None, if it is damaged."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return {name.partition("/")[0] for name in json.loads(description)["files"]}
    return set()


def open_model(
    folder: str | os.PathLike[str], device: torch.device, trust_code: bool, precision: Precision | None
) -> Opened:
    path = Path(os.path.expanduser(folder))
    if (path / "model" / DESCRIPTION).is_file():
        path = path / "model"
    while True:
        before = _description_text(path)
        try:
            return _open(path, device, trust_code, precision)
        except (InputError, OSError):
            if _description_text(path) == before:  # Otherwise a successor has just taken its place.
                raise


def _open(folder: Path, device: torch.device, trust_code: bool, wanted: Precision | None) -> Opened:
    description = read_description(folder)
    # Formats 2 and 3 have always predicted in fp32.
    precision = wanted or ("fp32" if description.format in (2, 3) else None)
    members = [
        _read_member(folder, description, at, precision, device, trust_code)
        for at in range(1 + len(description.others))
    ]
    kind = SEVERAL_CLASSES if description.presence else ONE_CLASS

    def tensors(role: str) -> Tensors:
        if description.part(role) not in description.files:
            raise damaged(folder)
        return load_file(folder / description.part(role))

    heads = {
        name: Head.restore(structure, under(name, tensors(VECTORS)))
        for name, structure in description.vectors.items()
    }
    if description.vectors_of not in range(len(members)):
        raise damaged(folder)
    vectors = Vectors(description.vectors_of, heads)
    model = Model(members, description.names, description.cropping, _detector(description), kind, vectors)
    calibration = (
        Calibration(description.calibration, tensors(CALIBRATION)) if description.calibration else None
    )
    return Opened(
        description,
        model,
        calibration,
        tensors(SEEN)["marks"] if SEEN in description.parts else None,
        trust_code,
    )


def _description_text(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / DESCRIPTION).read_bytes()
    return b""


def _role(part: str, member: int) -> str:
    return f"member-{member + 1}/{part}" if member else part


def _save_tensors(tensors: Tensors, file: Path) -> None:
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, file)


def _move_in(part: Path, folder: Path) -> tuple[str, dict[str, str]]:
    """Names a file or a folder by its contents. Gives that name, and the digest of each file under it."""
    files = {path.relative_to(part): path for path in sorted([part, *part.rglob("*")]) if path.is_file()}
    digests = {inner: file_digest(path) for inner, path in files.items()}
    name = f"{part.stem}-{digest_of({inner.as_posix(): digests[inner] for inner in files})[:16]}{part.suffix}"
    for inner, path in files.items():
        (folder / name / inner).parent.mkdir(parents=True, exist_ok=True)
        path.replace(folder / name / inner)
    return name, {(name / inner).as_posix(): digest for inner, digest in digests.items()}


def _described(member: Member) -> SavedMember:
    head, tower = member.head, member.tower
    return SavedMember(
        head=head.structure(),
        head_fingerprint=head.fingerprint,
        precision=tower.precision,
        tower_fingerprint=tower.fingerprint,
    )


def _read_member(
    folder: Path,
    description: Description,
    at: int,
    precision: Precision | None,
    device: torch.device,
    trust_code: bool,
) -> Member:
    """Without a `precision`, it has the one that it was scored in."""
    saved = [description, *description.others][at]
    try:
        head = Head.restore(saved.head, load_file(folder / description.part(_role(HEAD, at))))
    except (KeyError, TypeError, FileNotFoundError) as error:
        raise damaged(folder) from error
    if head.fingerprint != saved.head_fingerprint:
        raise damaged(folder)
    if head.width != len(description.classes):
        raise damaged(folder, f"lists {len(description.classes)} classes, and the model has {head.width}")
    _require_text_towers(head, folder, trust_code)
    tower, precision = description.part(_role(TOWER, at)), precision or saved.precision
    if not {"fp32": True, "bf16": native_bf16(device), "int8": native_int8(device)}[precision]:
        precision = "fp32"  # Emulating the others is slower than that.
    files = {
        name.removeprefix(tower): digest
        for name, digest in description.files.items()
        if name.startswith(f"{tower}/")
    }
    encoder = load_image_tower(folder / tower, trust_code=trust_code)
    as_scored = saved.tower_fingerprint if precision == saved.precision else None
    return Member(_LoadedTower(encoder, precision, as_scored or digest_of(files, precision)), head)


def _require_text_towers(head: Head, owner: object, trust_code: bool) -> None:
    if any(text.get("trust_code") for text in head.text_towers) and not trust_code:
        raise InputError(
            f"{owner} may run its text tower's code. If you trust it, load it with trust_code=True."
        )
    for text in {TypeAdapter(EncoderRef).validate_python(text) for text in head.text_towers}:
        text.verify()


def _detector(description: Description) -> DetectorRef | None:
    if description.detector is None:
        return None
    detector = description.pinned_detector or resolve_detector(description.cropping.detector)
    if detector.fingerprint != description.detector:
        raise InputError(f"The detector {detector.name} is not the one that this model was saved with.")
    if detector.trust_code:  # No sweep grants a detector that.
        raise InputError(f"The model's {DESCRIPTION} would let its detector run code, and so was altered.")
    detector.verify()
    return detector


@dataclass(frozen=True)
class _LoadedTower:
    encoder: ImageEncoder
    precision: Precision
    fingerprint: str

    def load(self) -> ImageEncoder:
        return self.encoder
