"""Embedding PACS with DINOv2-small, against a plain fp32 DataLoader loop."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from widin.core.devices import native_bf16
from widin.core.errors import InputError
from widin.core.hashing import digest_of
from widin.data import find_images, open_image
from widin.encoders import EncodersConfig, ImageEncoder, embed_pictures, load_image, resolve

MODEL = "hf:facebook/dinov2-small"


def run(sample: int | None = None) -> dict[str, Any]:
    paths = _pacs(sample)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision: Literal["fp32", "bf16"] = "bf16" if native_bf16(device) else "fp32"
    encoder = load_image(resolve(EncodersConfig(image=MODEL)).image).to(device)
    embed_pictures(encoder, _Files(paths[:8]), device, precision)
    _plain_loop(encoder, paths[:8], device)

    start = time.perf_counter()
    ours = embed_pictures(encoder, _Files(paths), device, precision)
    middle = time.perf_counter()
    theirs = _plain_loop(encoder, paths, device)
    seconds, baseline_seconds = middle - start, time.perf_counter() - middle
    return {
        "ratio": baseline_seconds / seconds,
        "images_a_second": len(paths) / seconds,
        "baseline_images_a_second": len(paths) / baseline_seconds,
        "min_cosine": float(torch.cosine_similarity(ours, theirs).min()),
        "images": len(paths),
        "model": MODEL,
        "precision": precision,
        "device": str(device),
        "threads": torch.get_num_threads(),
    }


def _pacs(sample: int | None) -> list[Path]:
    folder = Path(os.environ.get("WIDIN_TEST_DATA", ""), "pacs")
    paths = find_images([folder]) if folder.is_dir() else []
    if not paths:
        raise InputError("Set WIDIN_TEST_DATA to a folder that holds pacs/<domain>/<class>/<image>.")
    count = min(sample or len(paths), len(paths))
    return [paths[number * len(paths) // count] for number in range(count)]


@dataclass(frozen=True)
class _Files:
    paths: list[Path]

    @property
    def fingerprint(self) -> str:
        return digest_of([path.read_bytes().hex() for path in self.paths])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> Image.Image:
        return open_image(self.paths[position])

    def take(self, positions: Sequence[int]) -> Self:
        return replace(self, paths=[self.paths[position] for position in positions])


@dataclass
class _PlainDataset(Dataset[Tensor]):
    paths: list[Path]
    encoder: ImageEncoder

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> Tensor:
        return self.encoder.preprocess(Image.open(self.paths[position]).convert("RGB"))


def _plain_loop(encoder: ImageEncoder, paths: list[Path], device: torch.device) -> Tensor:
    workers = min(8, torch.get_num_threads())
    loader = DataLoader(
        _PlainDataset(paths, encoder), batch_size=32, num_workers=workers, pin_memory=device.type == "cuda"
    )
    with torch.inference_mode():
        return torch.cat([encoder(pixels.to(device, non_blocking=True)) for pixels in loader]).cpu()
