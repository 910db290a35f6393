"""Embedding PACS with DINOv2-small, against two DataLoader loops over the library's forward.

The careful one has our precision and our batch size. The plain one has fp32 and batches of 32.
"""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, Literal, Self

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from widin.core.devices import native_bf16, pick_device
from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest
from widin.data import find_images, open_image
from widin.encoders import EncodersConfig, ImageEncoder, embed_pictures, load_image, resolve
from widin.encoders.embedding import batch_size_for

MODEL = "hf:facebook/dinov2-small"
PLAIN_BATCH, ROUNDS = 32, 3


def run(sample: int | None = None) -> dict[str, Any]:
    paths = _pacs(sample)
    device = pick_device()
    precision: Literal["fp32", "bf16"] = "bf16" if native_bf16(device) else "fp32"
    encoder = load_image(resolve(EncodersConfig(image=MODEL)).image).to(device)
    batch_size = batch_size_for(encoder, device)
    ways: dict[str, Callable[[list[Path]], Tensor]] = {
        "ours": lambda some: embed_pictures(encoder, _Files(some), device, precision),
        "careful": lambda some: _loader_loop(encoder, some, device, precision, batch_size),
        "plain": lambda some: _loader_loop(encoder, some, device, "fp32", PLAIN_BATCH),
    }
    for way in ways.values():
        way(paths[:8])
    rounds, embeddings = {name: list[float]() for name in ways}, {}
    # In turns, so that a slow minute of the machine does not fall on one of them.
    for name, way in [*ways.items()] * ROUNDS:
        start = time.perf_counter()
        embeddings[name] = way(paths)
        rounds[name].append(time.perf_counter() - start)
    seconds = {name: median(each) for name, each in rounds.items()}
    return {
        "ratio": seconds["careful"] / seconds["ours"],
        "plain_ratio": seconds["plain"] / seconds["ours"],
        "images_a_second": len(paths) / seconds["ours"],
        "careful_images_a_second": len(paths) / seconds["careful"],
        "plain_images_a_second": len(paths) / seconds["plain"],
        "min_cosine": float(torch.cosine_similarity(embeddings["ours"], embeddings["plain"]).min()),
        "batch_size": batch_size,
        "images": len(paths),
        "model": MODEL,
        "precision": precision,
        "device": str(device),
        "threads": torch.get_num_threads(),
    }


def _pacs(sample: int | None) -> list[Path]:
    folder = Path(os.environ.get("WIDIN_TEST_DATA", ""), "pacs")
    paths = list(find_images([folder])) if folder.is_dir() else []
    if not paths:
        raise InputError("Set WIDIN_TEST_DATA to a folder that holds pacs/<domain>/<class>/<image>.")
    count = min(sample or len(paths), len(paths))
    return [paths[number * len(paths) // count] for number in range(count)]


@dataclass(frozen=True)
class _Files:
    paths: list[Path]

    @property
    def fingerprint(self) -> str:
        return digest_of(self.digests)

    @property
    def digests(self) -> list[str]:
        return [file_digest(path) for path in self.paths]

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


def _loader_loop(
    encoder: ImageEncoder, paths: list[Path], device: torch.device, precision: str, batch_size: int
) -> Tensor:
    on_cuda, dataset = device.type == "cuda", _PlainDataset(paths, encoder)
    loader = DataLoader(dataset, batch_size, num_workers=min(8, torch.get_num_threads()), pin_memory=on_cuda)
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
        # A pooled token is a view that would keep all its batch's tokens in memory.
        parts = [encoder(pixels.to(device, non_blocking=on_cuda)).clone() for pixels in loader]
    return torch.cat(parts).float().cpu()
