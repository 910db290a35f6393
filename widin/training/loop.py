"""The training loop. Batches are global, so the number of workers changes the speed and not the result."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, distributed
from torch.optim import AdamW, Optimizer

from widin.core.errors import Diverged
from widin.core.stage import EPOCHS, VALIDATION, Context, Progress, Tensors, curve_epochs, prefixed, under
from widin.encoders.decoders import Decoders
from widin.recipe.schedule import Schedule
from widin.training.batch import Batch, TrainStep
from widin.training.replay import replayed

MOST_POINTS = 100
"""How often a stage validates, reports and offers a checkpoint, at most."""
REHEARSED_SECONDS, SLOW_STEP_SECONDS = 1, 10
REHEARSED_ON_A_CPU = 64
"""Pictures a step. A whole batch of them can take a processor minutes."""


Decode = Callable[[tuple[int, int]], Tensor]
"""A row and a random draw -> its pixels."""
Validate = Callable[[], Mapping[str, Tensor]]
"""Every worker calls it, so they may share the work."""


def seeded(*seeds: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(seeds).generate_state(1)[0]))


def trainable(tensors: Tensors, device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device, copy=True).requires_grad_() for name, tensor in tensors.items()}


def adamw(parameters: Tensors, settings: Schedule) -> Optimizer:
    return AdamW(list(parameters.values()), lr=settings.lr, weight_decay=settings.weight_decay, fused=True)


def descend(loss: Tensor, **parts: Tensor) -> Mapping[str, Tensor]:
    """Ends a step: backpropagates this worker's term of the loss and names the curves."""
    loss.backward()
    return {"loss": loss, **parts}


def train(
    context: Context,
    step: TrainStep,
    *,
    weights: Tensors,
    size: int,
    settings: Schedule,
    seed: int,
    optimizers: Sequence[Optimizer] = (),
    start: Tensors | None = None,
    decode: Decode | None = None,
    validate: Validate | None = None,
    step_sums_gradients: bool = False,
    replayable: bool = False,
) -> dict[str, Tensor]:
    """Trains `weights` in place, and returns them with `curve/<name>` for each value that `step` gives.

    Without `optimizers`, AdamW trains them all. What `validate` gives becomes a validation curve.
    Unless the settings give `epochs`, the learning rate falls to zero along a cosine.
    Training goes on from a checkpoint, or else from `start`, an earlier result with its `optimizer_state`.
    On CUDA, a `replayable` step is recorded and replayed.
    All randomness comes from the seed and the epoch, so those are the whole random state.
    """
    optimizers = optimizers or [adamw(weights, settings)]
    curves: dict[str, list[float]] = {"loss": []}
    validated: dict[str, list[list[float]]] = {}
    points: list[int] = []
    if earlier := _agreed_checkpoint(context) or start:
        _restore(earlier, weights, optimizers)
        curves = {name: values.tolist() for name, values in under("curve", earlier).items()}
        validated = {name: line.tolist() for name, line in under(VALIDATION, earlier).items()}
        points = curve_epochs(earlier)

    def result() -> dict[str, Tensor]:
        lines = prefixed("curve", {name: torch.tensor(line) for name, line in curves.items()})
        lines |= prefixed(VALIDATION, {name: torch.tensor(line) for name, line in validated.items()})
        return dict(weights) | lines | ({EPOCHS: torch.tensor(points)} if points[-1] > len(points) else {})

    total, batches_an_epoch = settings.epochs_for(size), settings.batches(size)
    epochs, stride = range(points[-1] if points else 0, total), math.ceil(total / MOST_POINTS)
    small = context.rehearsal and decode and context.device.type == "cpu"
    batch_size = min(settings.batch_size, REHEARSED_ON_A_CPU) if small else settings.batch_size
    schedule = partial(_batches, size=size, batch_size=batch_size, seed=seed, epochs=epochs)
    if replayable and context.device.type == "cuda":
        step = replayed(step, _parameters_of(optimizers))
    train_on = partial(_mean_over, context, step, optimizers, summed=step_sums_gradients)

    def note(done: int, means: dict[str, float]) -> dict[str, float]:
        """Adds a point to each curve."""
        points.append(done)
        for name, mean in means.items():
            curves.setdefault(name, []).append(mean)
        with torch.no_grad():
            found = {name: value.item() for name, value in validate().items()} if validate else {}
        for name, value in found.items():
            validated.setdefault(name, []).append([done, value])
        return means | {f"val_{name}": value for name, value in found.items()}

    with closing(
        _with_pixels(context, schedule, decode, batch_size) if decode else schedule(context)
    ) as batches:
        if context.rehearsal:
            began = time.perf_counter()
            means, whole = _rehearse(context, train_on, batches, len(epochs) * size)
            trained = time.perf_counter()
            note(total, means)
            ended = time.perf_counter()
            context.rehearsal(ended - began, whole + (ended - trained) * len(epochs[::stride]))
            return result()
        if settings.epochs is None:
            steps = range(epochs.start * batches_an_epoch, total * batches_an_epoch)
            batches = _decaying(batches, optimizers, steps)
        for first in epochs[::stride]:
            done = min(first + stride, total)
            means = train_on(islice(batches, (done - first) * batches_an_epoch), (done - first) * size)
            if not math.isfinite(means["loss"]):
                raise Diverged(f"The loss is {means['loss']} in epoch {done}. Try a lower learning rate.")
            metrics = note(done, means)
            if context.checkpoints and context.rank == 0:
                context.checkpoints.offer(lambda: result() | optimizer_state(optimizers))
            context.report(Progress(done, total, (done - epochs.start) * size, metrics))
    return result()


def _rehearse(
    context: Context,
    train_on: Callable[[Iterator[Batch], int], dict[str, float]],
    batches: Iterator[Batch],
    rows: int,
) -> tuple[dict[str, float], float]:
    """Takes 1, 2, 4, ... steps until they can be timed. Gives their means, and the seconds for all the rows."""
    taken: list[int] = []

    def counted(steps: int) -> Iterator[Batch]:
        for batch in islice(batches, steps):
            taken.append(len(batch.rows))
            yield batch

    while True:
        before, began = len(taken), time.perf_counter()
        means = train_on(counted(before + 1), rows)
        seconds = mean_over_workers(context, time.perf_counter() - began)
        # The first step warms up, and counts only where no more can be afforded.
        if sum(taken) == rows or seconds > (REHEARSED_SECONDS if before else SLOW_STEP_SECONDS):
            return means, seconds / sum(taken[before:]) * rows


def _decaying(
    batches: Iterator[Batch], optimizers: Sequence[Optimizer], steps: range
) -> Generator[Batch, None, None]:
    """Sets each step's learning rates as it hands out its batch."""
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    for step, batch in zip(steps, batches, strict=False):
        for group, peak in groups:
            group["lr"] = peak * (1 + math.cos(math.pi * step / steps.stop)) / 2
        yield batch


def _mean_over(
    context: Context,
    step: TrainStep,
    optimizers: Sequence[Optimizer],
    batches: Iterator[Batch],
    size: int,
    summed: bool,
) -> dict[str, float]:
    """Trains on the batches, which hold `size` rows. Gives the mean of each value that `step` gives."""
    parameters, totals = _parameters_of(optimizers), torch.zeros((), device=context.device)
    for batch in batches:
        for parameter in parameters:
            parameter.grad = None
        values = step(batch)
        totals = totals.add(torch.stack([*values.values()]).detach(), alpha=len(batch.rows) / size)
        if context.world_size > 1 and not summed:
            _sum_gradients(parameters)
        for optimizer in optimizers:
            optimizer.step()
    # The one wait for the device.
    return dict(zip(values, sum_over_workers(context, totals).tolist(), strict=True))


def _parameters_of(optimizers: Sequence[Optimizer]) -> list[Tensor]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [parameter for group in groups for parameter in group["params"]]


def sum_over_workers(context: Context, tensor: Tensor) -> Tensor:
    if context.world_size > 1:
        distributed.all_reduce(tensor)
    return tensor


def mean_over_workers(context: Context, value: float) -> float:
    """For a decision that they must all take alike."""
    return sum_over_workers(context, torch.tensor([value], device=context.device)).item() / context.world_size


def optimizer_state(optimizers: Sequence[Optimizer]) -> dict[str, Tensor]:
    return {
        f"optimizer/{number}/{parameter}/{name}": value
        for number, optimizer in enumerate(optimizers)
        for parameter, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }


def _restore(state: Tensors, weights: Tensors, optimizers: Sequence[Optimizer]) -> None:
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(state[name])
    for number, optimizer in enumerate(optimizers):
        moments: dict[int, dict[str, Tensor]] = {}
        for path, value in under(f"optimizer/{number}", state).items():
            parameter, name = path.split("/")
            moments.setdefault(int(parameter), {})[name] = value.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _agreed_checkpoint(context: Context) -> Tensors | None:
    """Only the first worker reads: another sweep may be writing a newer checkpoint just now."""
    found = [context.checkpoints.load() if context.checkpoints and context.rank == 0 else None]
    if context.world_size > 1:
        distributed.broadcast_object_list(found)
    return found[0]


def _batches(
    context: Context, size: int, batch_size: int, seed: int, epochs: range
) -> Generator[Batch, None, None]:
    for epoch in epochs:
        # Drawn on the CPU, so that every device sees the same batches.
        generator = seeded(seed, epoch)
        order = torch.randperm(size, generator=generator).to(context.device)
        draws = torch.randint(2**31, (size, 2), generator=generator).to(context.device)
        for rows, drawn in zip(order.split(batch_size), draws.split(batch_size), strict=True):
            first, last = (
                len(rows) * rank // context.world_size for rank in (context.rank, context.rank + 1)
            )
            yield Batch(rows, slice(first, last), drawn)


def _with_pixels(
    context: Context, schedule: Callable[[Context], Iterator[Batch]], decode: Decode, batch_size: int
) -> Generator[Batch, None, None]:
    """The decoders read the schedule ahead of the steps, from a copy that needs no wait for the device."""
    wanted = (
        list(zip(batch.mine.tolist(), batch.draws[batch.share, 0].tolist(), strict=True))
        for batch in schedule(replace(context, device=torch.device("cpu")))
    )
    decoders = Decoders(decode, math.ceil(batch_size / context.world_size), context.device)
    for batch, pixels in zip(schedule(context), decoders.pixels(wanted), strict=True):
        yield replace(batch, pixels=pixels)


def _sum_gradients(parameters: Sequence[Tensor]) -> None:
    flat = torch.cat(
        [
            (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad).flatten()
            for parameter in parameters
        ]
    )
    distributed.all_reduce(flat)
    for parameter, gradient in zip(
        parameters, flat.split([parameter.numel() for parameter in parameters]), strict=True
    ):
        parameter.grad = gradient.view_as(parameter)


def autocast(context: Context, precision: str) -> Callable[[], torch.autocast]:
    return partial(torch.autocast, context.device.type, torch.bfloat16, enabled=precision == "bf16")
