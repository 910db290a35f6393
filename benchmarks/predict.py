"""A loaded model with `auto`'s towers, and its ONNX exports, against a careful script.

The script decodes an image once, a large JPEG at a reduced size, and has its weights in bf16 where the hardware has it.
"""

import copy
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps

import widin
from benchmarks.support.races import in_turns, pacs_files
from orchestrator.spec.reading import read_spec
from widin.core.devices import int8_is_fastest, native_bf16, pick_device
from widin.encoders import EncodersConfig, resolve
from widin.model.folder import save
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.model.scoring import Member, Model
from widin.model.towers import Tower
from widin.recipe.encoders import Precision

CLASSES = list("abcdefg")
PHOTOGRAPH, PHOTOGRAPHS, BATCH = (4000, 3000), 4, 4


def run(sample: int | None = None, only: Sequence[str] = ()) -> dict[str, Any]:
    """`only` adds the exports `onnx` and `onnx_int8`, which take a minute each to write."""
    thumbnails, device = pacs_files(sample), pick_device()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save(_untrained_model(device), CLASSES, folder / "model", {})
        classifier = widin.load(folder / "model")
        ways: dict[str, Callable[[list[Path]], Any]] = {
            "ours": classifier.predict,
            "careful": _careful_script(classifier.opened.model, device),
            **{name: _exported(folder, name) for name in only},
        }
        photographs = [folder / f"{number}.jpg" for number in range(PHOTOGRAPHS)]
        for thumbnail, photograph in zip(thumbnails, photographs, strict=False):
            Image.open(thumbnail).convert("RGB").resize(PHOTOGRAPH).save(photograph, quality=90)
        inputs = {
            "one": thumbnails[:1],
            "thumbnails": thumbnails,
            "photographs": photographs[: len(thumbnails)],
        }
        figures = {name: _race(ways, paths) for name, paths in inputs.items()}
    return {
        "ratio": min(race["ratio"] for race in figures.values()),
        **figures,
        "threads": torch.get_num_threads(),
    }


def _race(ways: dict[str, Callable[[list[Path]], Any]], paths: list[Path]) -> dict[str, Any]:
    _, seconds, cpu_seconds = in_turns(ways, paths)
    return {
        "ratio": seconds["careful"] / seconds["ours"],
        "cpu_ratio": cpu_seconds["careful"] / cpu_seconds["ours"],
        "cpu_ms_an_image": {way: 1000 * taken / len(paths) for way, taken in cpu_seconds.items()},
    }


def _untrained_model(device: torch.device) -> Model:
    precision: Precision = "int8" if int8_is_fastest(device) else "bf16" if native_bf16(device) else "fp32"
    auto, _ = read_spec("auto", ["data.root=."])
    members, generator = [], torch.Generator().manual_seed(0)
    for candidate in auto.candidates.values():
        tower = Tower(resolve(EncodersConfig(image=candidate.image)).image, precision)
        weight = torch.randn(len(CLASSES), tower.load().dim, generator=generator)
        members.append(Member(tower, Head.of(UNIT, Layer("linear", {"weight": weight}))))
    return Model(members, CLASSES)


def _exported(folder: Path, name: str) -> Callable[[list[Path]], Any]:
    from widin.model.export import classify
    from widin.model.export.graph import export_onnx

    export_onnx(
        widin.load(folder / "model", "cpu", precision="fp32"), folder / name, int8=name == "onnx_int8"
    )
    return classify.Classifier(folder / name).predict


def _careful_script(model: Model, device: torch.device) -> Callable[[list[Path]], Any]:
    dtype = torch.bfloat16 if native_bf16(device) else torch.float32
    towers = [copy.deepcopy(member.tower.load()).to(device, dtype) for member in model.members]
    return partial(_classify, towers, [member.head.to(device) for member in model.members])


@torch.inference_mode()
def _classify(towers: Sequence[Any], heads: Sequence[Head], paths: list[Path]) -> list[int]:
    labels: list[int] = []
    for start in range(0, len(paths), BATCH):
        pictures, logits = [*map(_opened, paths[start : start + BATCH])], []
        for tower, head in zip(towers, heads, strict=True):
            pixels = torch.stack([*map(tower.preprocess, pictures)]).to(next(tower.parameters()))
            logits.append(head(tower(pixels).float()))
        labels += torch.stack(logits).sum(0).argmax(1).tolist()
    return labels


def _opened(path: Path) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (512, 512))
    return ImageOps.exif_transpose(image).convert("RGB")
