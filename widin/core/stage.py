"""A stage is a pure function from named inputs to tensors. A runner decides where it runs and what is kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from widin.core.hashing import digest_of
from widin.core.stage_ids import describe

Tensors = Mapping[str, Tensor]
VALIDATION = "validation"
"""The name of an input that a stage only measures itself on, and the prefix of the curves [epochs, 2] that
come of it. They change no result, so neither is part of a stage's id or of an output's digest."""

EPOCHS = "curve_epochs"
"""The epoch of each point of an output's curves, where they have fewer points than epochs."""


class Checkpoints(Protocol):
    def load(self) -> Tensors | None: ...

    def offer(self, state: Callable[[], Tensors]) -> None:
        """Called now and then, between epochs. It calls `state` only when a checkpoint is due."""


class Progress(NamedTuple):
    done: int
    total: int
    """Epochs where there are metrics, and otherwise images."""
    images: int
    """How many all the workers have been through."""
    metrics: Mapping[str, float] = {}


@dataclass(frozen=True)
class Context:
    """All that a stage knows of where it runs."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    report: Callable[[Progress], None] = lambda progress: None
    checkpoints: Checkpoints | None = None
    rehearsal: Callable[[float, float], None] | None = None
    """With it, a training takes only a few steps, and tells it their seconds and those of all the steps."""
    may_fork: bool = False
    """The process is a sweep's worker, and no user's program or server, so it may keep decoders of its own."""

    def counter(self, total: int) -> Callable[[int], None]:
        """Reports progress towards `total`, given how many more items are done."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.report(Progress(done, total, done))

        return advance


@dataclass(frozen=True)
class Stage:
    name: str
    version: int
    """Raise it when the same inputs would give another output."""
    compute: Callable[..., Tensors]
    heavy: bool = False
    """It runs an image model, so it takes a whole GPU."""
    costly: bool = False
    """It costs far more than the stages after it, so a search should try several of those on it."""
    brief: bool = False
    """It is over before a GPU process could start."""
    per_picture: bool = False
    """Row i of each output depends on no picture but `pictures[i]`, so a runner may reuse rows of other sets."""

    def id(self, inputs: Mapping[str, Any]) -> str:
        hashed = {name: value for name, value in inputs.items() if name != VALIDATION}
        return f"{self.name}-{digest_of(self.version, describe(hashed))[:24]}"


class Runner(Protocol):
    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors: ...

    def run_each(self, stage: Stage, jobs: Sequence[Mapping[str, Any]], workers: int = 1) -> list[Tensors]:
        """Runs one stage on many inputs, side by side where it can."""
        return [self.run(stage, workers, **inputs) for inputs in jobs]


@dataclass(frozen=True)
class MemoryRunner(Runner):
    """Runs every stage here and now, and keeps nothing."""

    context: Context

    def run(self, stage: Stage, /, workers: int = 1, **inputs: Any) -> Tensors:
        return {name: value.detach().cpu() for name, value in stage.compute(self.context, **inputs).items()}


def under(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    """The tensors named `prefix/...`, without the prefix."""
    return {name[len(prefix) + 1 :]: tensors[name] for name in tensors if name.startswith(f"{prefix}/")}


def prefixed(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def curve_epochs(output: Tensors) -> list[int]:
    return output[EPOCHS].tolist() if EPOCHS in output else [*range(1, len(output.get("curve/loss", ())) + 1)]
