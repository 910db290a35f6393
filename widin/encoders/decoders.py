"""Decodes pictures in other processes. Threads share one interpreter, and so cannot keep a GPU busy."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from widin.encoders.prefetch import upload

Item = TypeVar("Item")

PIECE = 8
"""Pictures go to the decoders in pieces. In whole batches, what is under way would fill shared memory."""
MOST_DECODERS = 16


class Decoders(Generic[Item]):
    """They start with the first batch, and end when this is dropped. Items are pickled, and `decode` is not."""

    def __init__(self, decode: Callable[[Item], Tensor], batch_size: int, device: torch.device) -> None:
        self._work, self._device = _Work(decode), device
        # Only Linux forks safely, and a process that is spawned would have to be sent the tower.
        count = min(MOST_DECODERS, torch.get_num_threads()) if sys.platform == "linux" else 0
        self._loader = DataLoader(
            self._work,
            batch_size=None,
            sampler=self._work,
            num_workers=count,
            persistent_workers=count > 0,
            multiprocessing_context="fork" if count else None,
            prefetch_factor=max(2, math.ceil(batch_size / PIECE / count)) if count else None,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
        )

    def pixels(self, batches: Iterable[Sequence[Item]]) -> Iterator[Tensor]:
        """Each batch's, on the device. The decoders work about one batch ahead."""
        asked, awaited = tee(map(_pieces, batches))
        self._work.pieces = (piece for pieces in asked for piece in pieces)
        ready = iter(self._loader)
        for pieces in awaited:
            parts = [
                upload(self._work.decoded(piece) if part is None else part, self._device)
                for piece, part in zip(pieces, ready, strict=False)
            ]
            yield torch.cat(parts) if parts else torch.empty(0, device=self._device)


def _pieces(batch: Sequence[Item]) -> list[Sequence[Item]]:
    return [batch[at : at + PIECE] for at in range(0, len(batch), PIECE)]


class _Work(Dataset[Tensor | None]):
    """The loader's data set, and its sampler."""

    pieces: Iterator[Sequence[Any]]

    def __init__(self, decode: Callable[[Any], Tensor]) -> None:
        self._decode = decode

    def __iter__(self) -> Iterator[Sequence[Any]]:
        return self.pieces

    def __getitem__(self, piece: Sequence[Any]) -> Tensor | None:
        try:
            return self.decoded(piece)
        except Exception:  # The loader would garble the error, so the caller meets it for itself.
            return None

    def decoded(self, piece: Sequence[Any]) -> Tensor:
        return torch.stack([self._decode(item) for item in piece])
