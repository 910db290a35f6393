"""Embedding PACS with each of `auto`'s towers, against careful loops over the library's forward.

The loops have our batch size. One is in fp32 and, where the hardware has bf16, one has its weights cast to that.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.support.races import in_turns, pacs_files
from orchestrator.spec.reading import read_spec
from widin.core.devices import int8_is_fastest, native_bf16, pick_device
from widin.core.hashing import digest_of, file_digest
from widin.core.stage import Context, MemoryRunner
from widin.data import open_image
from widin.encoders import EncodersConfig, ImageEncoder, embed_pictures, resolve
from widin.encoders.embedding import batch_size_for
from widin.evaluation.rounding import ROUNDING, objection, sample_of
from widin.model.towers import Tower
from widin.recipe.encoders import Precision


def run(sample: int | None = None, only: Sequence[str] = ()) -> dict[str, Any]:
    """`only` names other towers. A `cpu_ratio` is of CPU time, which a busy machine disturbs less."""
    paths, device = pacs_files(sample), pick_device()
    auto, _ = read_spec("auto", ["data.root=."])
    names = only or [candidate.image for candidate in auto.candidates.values()]
    towers = {name: _race(name, paths, device) for name in names}
    return {
        **{key: min(tower[key] for tower in towers.values()) for key in ("ratio", "cpu_ratio")},
        "towers": towers,
        "images": len(paths),
        "device": str(device),
        "threads": torch.get_num_threads(),
    }


def _race(name: str, paths: list[Path], device: torch.device) -> dict[str, Any]:
    tower = Tower(resolve(EncodersConfig(image=name)).image, "int8")
    precision, encoder = _fast_precision(tower, paths, device), tower.load().to(device)
    loop = partial(_loader_loop, device=device, batch_size=batch_size_for(encoder, device, precision))
    careful = {"fp32": partial(loop, encoder)}
    if native_bf16(device):
        careful["bf16"] = partial(loop, copy.deepcopy(encoder).bfloat16())
    ways: dict[str, Callable[[list[Path]], Tensor]] = {
        "ours": lambda some: embed_pictures(encoder, _Files(some), device, precision),
        **careful,
    }
    if precision == "int8":
        ways["int8_by_hand"] = partial(loop, _rounded_by_hand(encoder))
    embeddings, seconds, cpu_seconds = in_turns(ways, paths)
    return {
        "precision": precision,
        "ratio": min(seconds[way] for way in careful) / seconds["ours"],
        "cpu_ratio": min(cpu_seconds[way] for way in careful) / cpu_seconds["ours"],
        "images_a_second": {way: len(paths) / taken for way, taken in seconds.items()},
        "cpu_ms_an_image": {way: 1000 * taken / len(paths) for way, taken in cpu_seconds.items()},
        "min_cosine": {
            way: float(torch.cosine_similarity(rows, embeddings["fp32"]).min())
            for way, rows in embeddings.items()
        },
    }


def _fast_precision(tower: Tower, paths: list[Path], device: torch.device) -> Precision:
    """As a sweep chooses it."""
    check = partial(
        MemoryRunner(Context(device)).run, ROUNDING, tower=tower, pictures=sample_of(_Files(paths))
    )
    if int8_is_fastest(device) and not objection(check()):
        return "int8"
    return "bf16" if native_bf16(device) else "fp32"


class _Int8Linear(nn.Module):
    """The usual recipe for torch's integer product: a scale for each token and each row, and no more."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scales = layer.weight.detach().abs().amax(1) / 127
        self.integers = (layer.weight.detach().T / self.scales).round().to(torch.int8)
        self.bias = torch.zeros(()) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        scales = rows.abs().amax(1, keepdim=True) / 127
        sums = torch._int_mm((rows / scales).round_().to(torch.int8), self.integers)
        return (sums * scales).mul_(self.scales).add_(self.bias).view(*tokens.shape[:-1], -1)


def _rounded_by_hand(encoder: ImageEncoder) -> ImageEncoder:
    layers = (layer for layer in encoder.modules() if type(layer) is nn.Linear)
    return copy.deepcopy(encoder, {id(layer): _Int8Linear(layer) for layer in layers})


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


def _loader_loop(encoder: ImageEncoder, paths: list[Path], device: torch.device, batch_size: int) -> Tensor:
    on_cuda, threads, dtype = device.type == "cuda", torch.get_num_threads(), next(encoder.parameters()).dtype
    workers = min(8, threads) if threads > 1 else 0
    loader = DataLoader(_PlainDataset(paths, encoder), batch_size, num_workers=workers, pin_memory=on_cuda)
    with torch.inference_mode():
        # A pooled token is a view that would keep all its batch's tokens in memory.
        parts = [encoder(pixels.to(device, dtype, non_blocking=on_cuda)).clone() for pixels in loader]
    return torch.cat(parts).float().cpu()
