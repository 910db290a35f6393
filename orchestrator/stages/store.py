"""Stored stage outputs: `stages/<stage>-<hash>/`, each whole or absent."""

import hashlib
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from safetensors.torch import load, load_file, save
from torch import Tensor

from orchestrator.errors import StorageError
from orchestrator.storage.place import Place
from orchestrator.storage.records import Stored
from widin.core.stage import Tensors

OUTPUT, MANIFEST, CHECKPOINT, PROGRESS = "output.safetensors", "manifest.json", "checkpoint", "progress.json"
log = logging.getLogger(__name__)


class Manifest(Stored):
    attempt: str
    """The folder that holds the output."""
    digest: str
    size: int
    seconds: float


class Progress(Stored):
    done: int
    total: int
    loss: float | None


@dataclass(frozen=True, eq=False)
class StoredTensors(Mapping[str, Tensor]):
    """A stage's output. It pickles as a reference, and is memory-mapped once in each process."""

    file: Place
    fingerprint: str

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    @property
    def _tensors(self) -> Tensors:
        try:
            return _mapped(self.file, self.fingerprint)
        except FileNotFoundError:
            raise StorageError(f"{self.file} went missing or was damaged while in use. Run again.") from None


@lru_cache(maxsize=64)
def _mapped(file: Place, digest: str) -> Tensors:
    """Raises FileNotFoundError where there is no file with that digest."""

    def verified(path: Path) -> Tensors:
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != digest:
                raise FileNotFoundError(path)
        return load_file(path)

    if file.local is not None:
        return verified(file.local)
    # The mapping outlives the file's name, so nothing is left on the node.
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(file.read())
        copy.flush()
        return verified(Path(copy.name))


@lru_cache(maxsize=100_000)
def _verify(file: Place, digest: str) -> None:
    """Remembers more than stays mapped: each trial asks for every shard, and reads none of them."""
    _mapped(file, digest)


def _serialised(tensors: Tensors) -> bytes:
    # Views into a larger tensor, and tied weights, need memory of their own.
    def own(tensor: Tensor) -> Tensor:
        whole = tensor.untyped_storage().nbytes() == tensor.nbytes and tensor.data_ptr() not in seen
        seen.add(tensor.data_ptr())
        return tensor.detach().cpu().contiguous() if whole else tensor.detach().cpu().contiguous().clone()

    seen: set[int] = set()
    return save({name: own(tensor) for name, tensor in tensors.items()})


@dataclass(frozen=True)
class StageStore:
    storage: Place

    def folder(self, key: str) -> Place:
        return self.storage / "stages" / key

    def get(self, key: str) -> StoredTensors | None:
        """None where the stage was never finished, or has been damaged since."""
        manifest = Manifest.read(self.folder(key) / MANIFEST)
        if manifest is None:
            return None
        file = self.folder(key) / manifest.attempt / OUTPUT
        try:
            _verify(file, manifest.digest)
        except FileNotFoundError:
            log.warning("%s is damaged, and will be computed again", file)
            return None
        return StoredTensors(file, manifest.digest)

    def put(self, key: str, tensors: Tensors, seconds: float) -> None:
        """Of attempts that finish together the first stays, so that everyone goes on from one output."""
        content, folder = _serialised(tensors), self.folder(key)
        digest = hashlib.sha256(content).hexdigest()
        manifest = Manifest(attempt=uuid.uuid4().hex[:12], digest=digest, size=len(content), seconds=seconds)
        (folder / manifest.attempt / OUTPUT).write(content)
        try:
            manifest.write(folder / MANIFEST, replace=False)
        except FileExistsError:
            if self.get(key) is None:
                manifest.write(folder / MANIFEST)
            else:
                (folder / manifest.attempt).remove()
        for leftover in (CHECKPOINT, PROGRESS):
            (folder / leftover).remove()

    def progress(self, key: str) -> Progress | None:
        if (self.folder(key) / MANIFEST).exists():
            return Progress(done=1, total=1, loss=None)
        return Progress.read(self.folder(key) / PROGRESS)


class Journal:
    """What a running stage leaves in its folder: a checkpoint now and then, and its progress."""

    PROGRESS_SECONDS = 1.0

    def __init__(self, folder: Place, checkpoint_seconds: float) -> None:
        self._folder, self._checkpoint_seconds = folder, checkpoint_seconds
        self._saved = self._reported = time.monotonic()

    def load(self) -> Tensors | None:
        """A checkpoint is the SHA-256 of a safetensors file, then that file."""
        with suppress(FileNotFoundError):
            stored = (self._folder / CHECKPOINT).read()
            digest, content = stored[:32], stored[32:]
            if hashlib.sha256(content).digest() == digest:
                log.warning("%s goes on from its checkpoint", self._folder.name)
                return load(content)
            log.warning("The checkpoint of %s is damaged, so the stage starts again", self._folder.name)
        return None

    def offer(self, state: Callable[[], Tensors]) -> None:
        if time.monotonic() - self._saved >= self._checkpoint_seconds:
            content = _serialised(state())
            (self._folder / CHECKPOINT).write(hashlib.sha256(content).digest() + content)
            self._saved = time.monotonic()

    def report(self, done: int, total: int, metrics: Mapping[str, float]) -> None:
        if time.monotonic() - self._reported >= self.PROGRESS_SECONDS:
            Progress(done=done, total=total, loss=metrics.get("loss")).write(self._folder / PROGRESS)
            self._reported = time.monotonic()
