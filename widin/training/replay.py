"""A step on embeddings is hundreds of tiny kernels, which a GPU runs faster than Python can launch them.

So the step is recorded once as a CUDA graph. A replay runs the same kernels, and gives the same numbers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from widin.training.batch import Batch, TrainStep

WARM_UP_STEPS = 2
"""Libraries set themselves up in their first calls, which cannot be recorded."""


def replayed(step: TrainStep, parameters: Sequence[Tensor]) -> TrainStep:
    """The step must never wait for the device, and only a batch's size may change what it launches."""
    taken, recordings = Counter[int](), dict[int, _Recording]()

    def take(batch: Batch) -> Mapping[str, Tensor]:
        size = len(batch.rows)
        taken[size] += 1
        if taken[size] <= WARM_UP_STEPS:
            return _warming_up(step, batch)
        if size not in recordings:
            recordings[size] = _Recording(step, parameters, batch)
        return recordings[size].replay(batch)

    return take


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and each new one keeps a workspace of cuBLAS's for good."""
    return torch.cuda.Stream(device)


def _warming_up(step: TrainStep, batch: Batch) -> Mapping[str, Tensor]:
    usual, aside = torch.cuda.current_stream(), _recording_stream(batch.rows.device)
    aside.wait_stream(usual)
    with torch.cuda.stream(aside):
        values = _detached(step(batch))
    usual.wait_stream(aside)
    return values


class _Recording:
    def __init__(self, step: TrainStep, parameters: Sequence[Tensor], batch: Batch) -> None:
        self._batch = replace(batch, rows=batch.rows.clone(), draws=batch.draws.clone())
        self._graph, stream = torch.cuda.CUDAGraph(), _recording_stream(batch.rows.device)
        # Other threads, such as NCCL's watchdog, go on using the device.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._values = _detached(step(self._batch))
        self._gradients = [(parameter, parameter.grad) for parameter in parameters]

    def replay(self, batch: Batch) -> Mapping[str, Tensor]:
        """The next replay overwrites the values and the gradients."""
        self._batch.rows.copy_(batch.rows)
        self._batch.draws.copy_(batch.draws)
        self._graph.replay()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return self._values


def _detached(values: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    return {name: value.detach() for name, value in values.items()}
