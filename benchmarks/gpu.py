"""First contact with a GPU: every training stage against the CPU, and each one's speed beside a plain PyTorch loop.

It needs no Ray, MLflow, data or download. The towers have the real sizes and random weights.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F

from benchmarks.support import plain_loops
from benchmarks.support.agreement import agreement
from benchmarks.support.bare import REAL, SMALL, Bare, Job
from widin.core.devices import native_bf16, pick_device, true_fp32
from widin.core.errors import InputError, suggest
from widin.core.stage import VALIDATION, Context, MemoryRunner
from widin.encoders.prefetch import in_batches
from widin.model.towers import EMBED, Tower
from widin.recipe.training import ProjectorSettings
from widin.training.validation import MOST_IMAGES

PARTS = ("agreement", "embed", "projector", "compile", "head", "trial", "finetune")
CLASSES, EPOCHS = 200, 3


def run(only: Sequence[str] = (), small: bool = False) -> dict[str, Any]:
    if unknown := [part for part in only if part not in PARTS]:
        raise InputError(f"There is no part '{unknown[0]}'. {suggest(unknown[0], PARTS)}")
    device = pick_device()
    figures: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
    }
    with tempfile.TemporaryDirectory() as folder, true_fp32:
        bare = Bare(Path(folder), SMALL if small else REAL, device)
        races = _Races(bare)
        figures["image_precision"] = races.tower.precision
        for part in only or [part for part in PARTS if not (small and part == "compile")]:
            figures |= agreement(bare) if part == "agreement" else getattr(races, part)()
    return figures


def _figures(name: str, ours: float, plain: float) -> dict[str, float]:
    return {
        f"{name}_images_a_second": ours,
        f"{name}_plain_images_a_second": plain,
        f"{name}_ratio": ours / plain,
    }


class _Races:
    """Each speed leaves out a first epoch, which warms up."""

    def __init__(self, bare: Bare) -> None:
        self._bare, self._device = bare, bare.device
        on_cpu, self._bf16 = bare.device.type == "cpu", native_bf16(bare.device)
        self.tower = Tower(bare.towers.image, "bf16" if self._bf16 else "fp32")
        self._batch, rows = (8, 128) if on_cpu else (64, 6400)
        images = bare.index.of_sources("train")
        self._pictures = images.take([at % len(images) for at in range(self._batch * (2 if on_cpu else 32))])
        self._files = [bare.folder / "images" / path for path in self._pictures.paths]
        self._x, self._anchors = (
            F.normalize(torch.randn(count, bare.sizes["embed_dim"])) for count in (rows, CLASSES)
        )
        self._labels = torch.randint(CLASSES, (rows,))
        self._on_device = [tensor.to(bare.device) for tensor in (self._x, self._labels, self._anchors)]

    def embed(self) -> dict[str, float]:
        """A sweep stores a small set in shards of two batches, and the decoders start each from a standstill."""
        ours, in_shards = (self._embedding(size) for size in (len(self._pictures), 2 * self._batch))
        plain = plain_loops.embedding(
            self._bare.clip().visual, self._files, self._batch, self._bf16, self._device
        )
        return _figures("embed", ours, plain) | {"embed_small_shards_ratio": in_shards / plain}

    def projector(self) -> dict[str, float]:
        cut = self._bare.clip(context_length=plain_loops.POSITIONS)
        x, labels, anchors = self._on_device
        ours, in_bf16 = (self._projector({"projector.precision": way})[0] for way in ("fp32", "bf16"))
        plain = plain_loops.projector(cut, x, labels, anchors, EPOCHS)
        return _figures("projector", ours, plain) | {"projector_bf16_over_fp32": in_bf16 / ours}

    def compile(self) -> dict[str, float]:
        (eager, eager_start), (compiled, start) = (
            self._projector({}),
            self._projector({"projector.compile": True}),
        )
        return {"compiled_over_eager": compiled / eager, "compile_seconds": start - eager_start}

    def head(self) -> dict[str, float]:
        job = self._on_embeddings("head", {"head.epochs": 10 * EPOCHS, "widin.residual": "image"})
        x, labels, anchors = self._on_device
        return _figures("head", self._timed(job)[0], plain_loops.head(x, labels, anchors, 10 * EPOCHS))

    def trial(self) -> dict[str, float]:
        """Seconds for each stage's whole default schedule, validation included. On a GPU, that is CUB's."""
        seconds, held_out = {}, ({"x": self._x[:MOST_IMAGES]}, self._labels[:MOST_IMAGES])
        epochs = ProjectorSettings().epochs_for(len(self._x))  # The graph would count them for its few files.
        stages: dict[str, Any] = {"word": {"projector.epochs": epochs}, "head": {"widin.residual": "image"}}
        for name, changes in stages.items():
            (stage, inputs), began = self._on_embeddings(name, changes), time.perf_counter()
            inputs[VALIDATION] = held_out
            MemoryRunner(Context(self._device)).run(stage, **inputs)
            seconds[f"trial_{name}_seconds"] = time.perf_counter() - began
        return seconds

    def finetune(self) -> dict[str, float]:
        changes = {"align.mode": "finetune", "align.epochs": EPOCHS, "align.batch_size": self._batch}
        stage, inputs = self._job("finetune", changes)
        labels = torch.randint(CLASSES, (len(self._pictures),))
        inputs |= {
            "tower": self.tower,
            "pictures": self._pictures,
            "labels": labels,
            "anchors": self._anchors,
        }
        ours, texts = self._timed((stage, inputs))[0], self._anchors[labels].to(self._device)
        plain = plain_loops.finetuning(
            self._bare.clip().visual, self._files, texts, self._batch, self._bf16, EPOCHS
        )
        return _figures("finetune", ours, plain)

    def _embedding(self, shard_size: int) -> float:
        shards = [*map(self._pictures.take, in_batches(len(self._pictures), shard_size))]
        for _ in range(2):
            began = time.perf_counter()
            for shard in shards:
                EMBED.compute(Context(self._device, may_fork=True), pictures=shard, tower=self.tower)
        return len(self._pictures) / (time.perf_counter() - began)

    def _projector(self, changes: dict[str, Any]) -> tuple[float, float]:
        return self._timed(self._on_embeddings("word", {"projector.epochs": EPOCHS} | changes))

    def _job(self, name: str, changes: dict[str, Any]) -> Job:
        return self._bare.job(next(step for step in self._bare.steps(changes) if step.stage.name == name))

    def _on_embeddings(self, name: str, changes: dict[str, Any]) -> Job:
        step = next(step for step in self._bare.steps(changes) if step.stage.name == name)
        given = {"features": {"x": self._x}, "labels": self._labels, "anchors": self._anchors[None]}
        return self._bare.job(replace(step, inputs={**step.inputs, **given}))

    def _timed(self, job: Job) -> tuple[float, float]:
        """Images a second, and the seconds until the first epoch had ended."""
        (stage, inputs), began = job, time.perf_counter()
        marks: list[tuple[float, int]] = []
        stage.compute(
            Context(
                self._device, report=lambda progress: marks.append((time.perf_counter(), progress.images))
            ),
            **inputs,
        )
        (start, first), (end, last) = marks[0], marks[-1]
        return (last - first) / (end - start), start - began
