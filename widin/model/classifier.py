"""The saved classifier: a folder of safetensors and JSON that holds its own image tower."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import torch
from PIL.Image import Image
from pydantic import BaseModel
from safetensors.torch import load_file, save_file

from widin.core.devices import native_bf16, pick_device
from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.core.stage import Context, MemoryRunner
from widin.cropping import CroppingConfig, DetectorRef, resolve_detector
from widin.data import PixelRange, open_image
from widin.data.images import digest_within
from widin.encoders import ImageEncoder, load_image_tower, save_image_tower
from widin.model.head import Head
from widin.model.scoring import EvalSet, Member, Model, score
from widin.model.towers import Precision

FORMAT = 2
"""Format 2 adds `others` and `pixel_range`. A model with neither is written as format 1, for earlier releases."""
DESCRIPTION, HEAD, TOWER = "model.json", "head.safetensors", "image_tower"

ImageLike = str | os.PathLike[str] | bytes | Image


class Prediction(NamedTuple):
    label: str
    score: float
    """The softmax of the chosen class. It is not calibrated."""


class SavedMember(BaseModel):
    head: list[dict[str, Any]]
    head_fingerprint: str
    precision: Precision


class Description(SavedMember):
    """`model.json`. It describes the first member itself, whose files lie beside it."""

    format: int
    classes: list[str]
    names: list[str]
    cropping: CroppingConfig
    detector: str | None
    """The fingerprint of the detector that `cropping` names."""
    files: dict[str, str]
    """The SHA-256 of every other file."""
    about: dict[str, Any]
    others: list[SavedMember] = []
    """The further members, whose files are in `member-2`, `member-3` and so on."""
    pixel_range: PixelRange | None = None
    """The `data.pixel_range` that it was trained with."""


def _member_folder(folder: Path, at: int) -> Path:
    return folder / f"member-{at + 1}" if at else folder


def save(
    model: Model,
    classes: Sequence[str],
    folder: Path,
    about: dict[str, Any],
    pixel_range: PixelRange | None = None,
) -> None:
    first, *others = (_save_member(one, _member_folder(folder, at)) for at, one in enumerate(model.members))
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != DESCRIPTION)
    description = Description(
        **first.model_dump(),
        format=2 if others or pixel_range else 1,
        classes=list(classes),
        names=list(model.names),
        cropping=model.cropping,
        detector=model.detector and model.detector.fingerprint,
        files={path.relative_to(folder).as_posix(): file_digest(path) for path in files},
        about=about,
        others=others,
        pixel_range=pixel_range,
    )
    left_out = {"others", "pixel_range"} if description.format == 1 else None
    (folder / DESCRIPTION).write_text(
        description.model_dump_json(indent=1, exclude=left_out), encoding="utf-8"
    )


def _save_member(member: Member, folder: Path) -> SavedMember:
    folder.mkdir(parents=True, exist_ok=True)
    head = member.head
    save_image_tower(member.tower.load(), folder / TOWER)
    save_file({name: one.contiguous().clone() for name, one in head.tensors().items()}, folder / HEAD)
    return SavedMember(
        head=head.structure(), head_fingerprint=head.fingerprint, precision=member.tower.precision
    )


class Classifier:
    classes: list[str]

    def __init__(
        self, folder: str | os.PathLike[str], device: str | None = None, trust_code: bool = False
    ) -> None:
        path = Path(os.path.expanduser(folder))
        if (path / "model" / DESCRIPTION).is_file():
            path = path / "model"
        description = _read_description(path)
        where = torch.device(device) if device else pick_device()
        first, *others = (
            _read_member(path, description, at, where, trust_code)
            for at in range(1 + len(description.others))
        )
        self.classes = description.classes
        self._model = Model(
            first.tower,
            first.head,
            description.names,
            description.cropping,
            _detector(description),
            others=others,
        )
        self._pixel_range = description.pixel_range
        self._runner = MemoryRunner(Context(where))

    def predict(self, images: ImageLike | Iterable[ImageLike]) -> list[Prediction]:
        """One prediction for each image: a path, a file's bytes or a PIL image."""
        several = isinstance(images, Iterable) and not isinstance(images, str | bytes | io.IOBase)
        listed = cast(Iterable[object], images) if several else [images]
        given = _Given(tuple(map(_checked, listed)), self._pixel_range)
        if not len(given):
            return []
        (scores,) = score(self._runner, self._model, [EvalSet(given)])
        best = zip(scores.classes[:, 0].tolist(), scores.confidence.tolist(), strict=True)
        return [Prediction(self.classes[label], confidence) for label, confidence in best]


def _checked(image: object) -> ImageLike:
    if not isinstance(image, str | os.PathLike | bytes | Image):
        raise InputError(
            f"An image is a path, a file's bytes or a PIL image; got {type(image).__name__}. "
            "For an array use PIL.Image.fromarray, and for an open file its read()."
        )
    return image


def _read_description(folder: Path) -> Description:
    try:
        content = json.loads((folder / DESCRIPTION).read_bytes())
        newer = content["format"] > FORMAT
        description = None if newer else Description.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder} holds no saved model. Give a folder like runs/sweeps/NAME/model."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder) from error
    if description is None:
        raise InputError(f"{folder} has format {content['format']}, which needs a newer widin-orch.")
    for name, digest in description.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged. Run its sweep again to rewrite it.")
    return description


def _read_member(
    folder: Path, description: Description, at: int, device: torch.device, trust_code: bool
) -> Member:
    saved, files = [description, *description.others][at], _member_folder(folder, at)
    try:
        head = Head.restore(saved.head, load_file(files / HEAD))
    except (KeyError, TypeError, FileNotFoundError) as error:
        raise _damaged(folder) from error
    if head.fingerprint != saved.head_fingerprint or len(description.classes) != len(description.names):
        raise _damaged(folder)
    texts = [one.options["text"] for _, layers in head.branches for one in layers if one.kind == "wording"]
    if any(text.get("trust_code") for text in texts) and not trust_code:
        raise InputError(
            f"{folder} may run its text tower's code. If you trust it, load it with trust_code=True."
        )
    # Emulated bf16 is many times slower than fp32, and no closer to the truth.
    precision = saved.precision if native_bf16(device) else "fp32"
    encoder = load_image_tower(files / TOWER, trust_code=trust_code)
    return Member(_LoadedTower(encoder, precision, digest_of(description.files, at)), head)


def _damaged(folder: Path) -> InputError:
    return InputError(f"{folder / DESCRIPTION} is damaged. Run its sweep again to rewrite it.")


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


@dataclass(frozen=True)
class _Given:
    """A caller's images as Pictures."""

    images: tuple[ImageLike, ...]
    pixel_range: PixelRange | None

    @property
    def digests(self) -> list[str]:
        return [digest_within(self.pixel_range, _content_digest(image)) for image in self.images]

    @property
    def fingerprint(self) -> str:
        # As an ImageSet's, so that random crops fall where they fell in the sweep.
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, position: int) -> Image:
        image = self.images[position]
        return open_image(image if isinstance(image, bytes | Image) else Path(image), self.pixel_range)

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(tuple(self.images[position] for position in positions), self.pixel_range)


def _content_digest(image: ImageLike) -> str:
    if isinstance(image, bytes | Image):
        return hashlib.sha256(image if isinstance(image, bytes) else image.tobytes()).hexdigest()
    return file_digest(Path(image))
