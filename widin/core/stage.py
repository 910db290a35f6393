"""A stage is a pure function from named inputs to tensors. A runner decides where it runs and what is kept."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from widin.core.hashing import digest_of
from widin.core.keys import describe
from widin.core.pictures import Pictures

Tensors = Mapping[str, Tensor]

MIN_SHARD, MAX_SHARDS = 128, 256


class Checkpoints(Protocol):
    def load(self) -> Tensors | None: ...

    def offer(self, state: Callable[[], Tensors]) -> None:
        """Called after each epoch. It calls `state` only when a checkpoint is due."""


@dataclass(frozen=True)
class Context:
    """All that a stage knows of where it runs."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    report: Callable[[int, int, Mapping[str, float]], None] = lambda done, total, metrics: None
    checkpoints: Checkpoints | None = None

    def counter(self, total: int) -> Callable[[int], None]:
        """Reports progress towards `total`, given how many more items are done."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.report(done, total, {})

        return advance


@dataclass(frozen=True)
class Stage:
    name: str
    version: int
    """Raise it when the same inputs would give another output."""
    compute: Callable[..., Tensors]
    heavy: bool = False
    """It runs an image model, so it takes a whole GPU."""
    brief: bool = False
    """It is over before a GPU process could start."""

    def key(self, inputs: Mapping[str, Any]) -> str:
        return f"{self.name}-{digest_of(self.version, describe(inputs))[:24]}"


class Runner(Protocol):
    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors: ...

    def run_each(self, stage: Stage, jobs: Sequence[Mapping[str, Any]]) -> list[Tensors]:
        """Runs one stage on many inputs, side by side where it can."""


@dataclass(frozen=True)
class MemoryRunner:
    """Runs every stage here and now, and keeps nothing."""

    context: Context

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        return {name: value.detach().cpu() for name, value in stage.compute(self.context, **inputs).items()}

    def run_each(self, stage: Stage, jobs: Sequence[Mapping[str, Any]]) -> list[Tensors]:
        return [self.run(stage, **inputs) for inputs in jobs]


def _join(context: Context, parts: Sequence[Tensors]) -> Tensors:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


JOIN = Stage("join", 1, _join, brief=True)


def run_sharded(
    runner: Runner, stage: Stage, groups: Sequence[Sequence[Pictures]], **inputs: Any
) -> list[Tensors]:
    """Runs a per-image stage over each group of picture sets, and gives one output a group.

    Shards depend on a set's size alone, so that clusters of any size share them.
    """
    shards = [[shard for pictures in group for shard in _shards(pictures)] for group in groups]
    outputs = iter(runner.run_each(stage, [{"pictures": one, **inputs} for group in shards for one in group]))
    grouped = [[next(outputs) for _ in group] for group in shards]
    return [parts[0] if len(parts) == 1 else runner.run(JOIN, parts=parts) for parts in grouped]


def _shards(pictures: Pictures) -> Iterator[Pictures]:
    size = max(MIN_SHARD, math.ceil(len(pictures) / MAX_SHARDS))
    for start in range(0, len(pictures), size):
        yield pictures.take(range(start, min(start + size, len(pictures))))


def under(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    """The tensors named `prefix/...`, without the prefix."""
    return {name[len(prefix) + 1 :]: tensors[name] for name in tensors if name.startswith(f"{prefix}/")}


def prefixed(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}
