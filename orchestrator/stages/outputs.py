"""A stage's output as a safetensors file: written without a copy, and memory-mapped to be read."""

import hashlib
import json
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save
from torch import Tensor

from orchestrator.errors import StorageError
from orchestrator.storage.place import Piece, Place
from orchestrator.storage.records import Curves
from widin.core.hashing import file_digest
from widin.core.stage import Tensors

SMALL_BYTES = 2**20
LENGTH_BYTES = 8
"""A safetensors file begins with its header's length, and pads the header to a multiple of this."""


def serialised(tensors: Tensors) -> list[Piece]:
    """The bytes of safetensors' `save`, as views of the tensors: `save` would hold two more copies."""
    # From empty tensors, the library still gives its order and its names for the types.
    header = json.loads(
        save({name: torch.empty(0, dtype=tensors[name].dtype) for name in tensors})[LENGTH_BYTES:]
    )
    contents, end = [], 0
    for name, entry in header.items():
        tensor = tensors[name].detach().cpu().contiguous()
        entry.update(shape=list(tensor.shape), data_offsets=[end, end + tensor.nbytes])
        contents.append(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
        end += tensor.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    return [len(text).to_bytes(LENGTH_BYTES, "little") + text, *contents]


def sha256_of(pieces: Sequence[Piece]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


class Validated(BaseModel):
    """A stage's validation curves. Another sweep may reuse the stage with other validation images."""

    images: str
    """Their digest."""
    curves: Curves


@dataclass
class _Mapping:
    lock: threading.Lock = field(default_factory=threading.Lock)
    tensors: Tensors | None = None


def _new_mapping(file: Place, digest: str) -> _Mapping:
    return _Mapping()


# A cross-validated trial reads a hundred outputs or more, nearly all of them small.
_small_mapping, _large_mapping = lru_cache(1024)(_new_mapping), lru_cache(64)(_new_mapping)


@dataclass(frozen=True, eq=False)
class StoredTensors(Mapping[str, Tensor]):
    """A stage's output. It pickles as a reference, and is memory-mapped once in each process."""

    file: Place
    fingerprint: str
    size: int
    validation: Validated | None = None
    data_files: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def is_intact(self) -> bool:
        return self._mapped() is not None

    def write(self, pieces: Sequence[Piece]) -> None:
        self.file.write(pieces)
        if self.file.local is not None:
            return
        # The next stage is likely to run here, and need not fetch it. Without room for it, it will.
        with suppress(OSError), tempfile.NamedTemporaryFile() as copy:
            copy.writelines(pieces)
            copy.flush()
            self._mapping.tensors = load_file(copy.name)

    @property
    def _mapping(self) -> _Mapping:
        return (_small_mapping if self.size <= SMALL_BYTES else _large_mapping)(self.file, self.fingerprint)

    @property
    def _tensors(self) -> Tensors:
        if (tensors := self._mapped()) is None:
            raise StorageError(f"{self.file} went missing or was damaged while in use. Run again.")
        return tensors

    def _mapped(self) -> Tensors | None:
        mapping = self._mapping
        with mapping.lock, suppress(FileNotFoundError):
            if mapping.tensors is None:
                mapping.tensors = self._fetched()
        return mapping.tensors

    def _fetched(self) -> Tensors | None:
        if self.file.local is not None:
            return self._verified(self.file.local)
        # The mapping outlives the file's name, so nothing is left on the node.
        with tempfile.NamedTemporaryFile() as copy:
            self.file.download(copy)
            return self._verified(Path(copy.name))

    def _verified(self, path: Path) -> Tensors | None:
        return load_file(path) if file_digest(path) == self.fingerprint else None
