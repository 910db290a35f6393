"""Decodes a training's pictures ahead of its steps, in other processes: threads would contend with the steps."""

import math
import sys
from collections.abc import Callable, Generator, Iterator
from itertools import tee

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from widin.encoders.prefetch import upload

Decode = Callable[[int, int], Tensor]
"""A row and a random draw -> its pixels."""
Wanted = list[tuple[int, int]]

PIECE = 16
"""Pictures go to the decoders in pieces. In whole batches, what is under way would fill shared memory."""
MOST_DECODERS = 16


class _Decoded(Dataset[Tensor]):
    def __init__(self, decode: Decode) -> None:
        self._decode = decode

    def __getitem__(self, wanted: tuple[int, int]) -> Tensor:
        return self._decode(*wanted)


def decoded(
    decode: Decode, batches: Iterator[Wanted], batch_size: int, device: torch.device
) -> Generator[Tensor, None, None]:
    """Each batch's pixels on the device, about one batch ahead. Close it to end the decoders."""
    asked, awaited = tee(batches)
    # Only Linux forks safely, and a process that is spawned would have to be sent the tower.
    decoders = min(MOST_DECODERS, max(1, torch.get_num_threads() - 1)) if sys.platform == "linux" else 0
    loader = DataLoader(
        _Decoded(decode),
        batch_sampler=(batch[at : at + PIECE] for batch in asked for at in range(0, len(batch), PIECE)),
        num_workers=decoders,
        multiprocessing_context="fork" if decoders else None,
        prefetch_factor=max(2, math.ceil(batch_size / PIECE / decoders)) if decoders else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
    pieces = iter(loader)
    try:
        for batch in awaited:
            parts = [upload(next(pieces), device) for _ in range(0, len(batch), PIECE)]
            yield torch.cat(parts) if parts else torch.empty(0, device=device)
    finally:
        del pieces
