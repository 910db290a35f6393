"""Decodes the next batches of pictures while a model works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

Item = TypeVar("Item")


def prefetched(
    decode: Callable[[Item], Tensor], batches: Iterable[Sequence[Item]], device: torch.device
) -> Generator[Tensor, None, None]:
    """Each batch's pixels in order, stacked on the CPU for `upload`. Close it to drop what is still queued.

    Pillow releases the GIL, so threads decode side by side. There are as many as torch has.
    """
    threads = torch.get_num_threads()
    waiting: deque[list[Future[Tensor]]] = deque()

    def oldest() -> Tensor:
        parts = [future.result() for future in waiting.popleft()]
        if not parts:
            return torch.empty(0)
        pixels = torch.empty(len(parts), *parts[0].shape, pin_memory=device.type == "cuda")
        return torch.stack(parts, out=pixels)

    pool = ThreadPoolExecutor(
        threads, thread_name_prefix="decode", initializer=_without_helpers if threads > 1 else None
    )
    try:
        for batch in batches:
            waiting.append([pool.submit(decode, item) for item in batch])
            # One batch ahead, or as many small ones as it takes to occupy every thread.
            while sum(map(len, waiting)) - len(waiting[0]) >= threads:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _without_helpers() -> None:
    """OpenMP would give this thread helpers too, and with more helpers than cores the model runs far slower.

    torch's own setting would reach other threads.
    """
    torch.get_num_threads()  # A thread's first call to torch sets its number.
    _open_mp().limit(limits=1)


@cache
def _open_mp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def upload(pixels: Tensor, device: torch.device) -> Tensor:
    """Only CUDA is not waited for: it keeps pinned memory alive until the copy ends."""
    return pixels.to(device, non_blocking=device.type == "cuda")


def in_batches(count: int, batch_size: int) -> list[range]:
    return [range(count)[start : start + batch_size] for start in range(0, count, batch_size)]
