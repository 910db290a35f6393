"""Stored stage outputs: `stages/<stage>-<hash>/`, each whole or absent."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from safetensors.torch import load

from orchestrator.errors import StorageError
from orchestrator.stages.outputs import StoredTensors, Validated, serialised, sha256_of
from orchestrator.storage.place import Place, in_parallel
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
    validation: Validated | None = None


class Progress(Stored):
    done: int
    total: int
    loss: float | None


@lru_cache(maxsize=16)
def _found_by(visit: str) -> dict[str, StoredTensors]:
    return {}


@dataclass(frozen=True)
class StageStore:
    storage: Place
    visit: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """A process remembers what this store and its pickled copies found. A new store looks afresh."""

    def folder(self, stage_id: str) -> Place:
        return self.storage / "stages" / stage_id

    def remembered(self, stage_id: str) -> StoredTensors | None:
        """Makes no request."""
        return _found_by(self.visit).get(stage_id)

    def get(self, stage_id: str, *, verify: bool = True) -> StoredTensors | None:
        """None where the stage was never finished, or has been damaged since.

        Without `verify` the output is not fetched, and damage is an error when it is first used.
        """
        if (output := self.remembered(stage_id)) is not None:
            return output
        if (manifest := Manifest.read(self.folder(stage_id) / MANIFEST)) is None:
            return None
        output = self._output(stage_id, manifest)
        if verify and not output.is_intact():
            log.warning("%s is damaged, and will be computed again", output.file)
            return None
        return _found_by(self.visit).setdefault(stage_id, output)

    def get_each(self, stage_ids: Iterable[str], *, verify: bool = True) -> dict[str, StoredTensors]:
        """Those that are stored."""
        stage_ids = list(dict.fromkeys(stage_ids))
        outputs = in_parallel(lambda stage_id: self.get(stage_id, verify=verify), stage_ids)
        return {
            stage_id: output
            for stage_id, output in zip(stage_ids, outputs, strict=True)
            if output is not None
        }

    def put(
        self, stage_id: str, tensors: Tensors, seconds: float, validation: Validated | None = None
    ) -> None:
        """Of attempts that finish together the first stays, so that everyone goes on from one output."""
        pieces, folder = serialised(tensors), self.folder(stage_id)
        digest, size = sha256_of(pieces).hex(), sum(map(len, pieces))
        manifest = Manifest(
            attempt=uuid.uuid4().hex[:12], digest=digest, size=size, seconds=seconds, validation=validation
        )
        output = self._output(stage_id, manifest)
        output.write(pieces)
        try:
            manifest.write(folder / MANIFEST, replace=False)
        except FileExistsError:
            if self.get(stage_id) is not None:
                (folder / manifest.attempt).remove()
                return
            manifest.write(folder / MANIFEST)
        _found_by(self.visit)[stage_id] = output

    def progress(self, stage_id: str) -> Progress | None:
        with suppress(StorageError):
            files = {place.name for place in self.folder(stage_id).children()}
            if MANIFEST in files:
                return Progress(done=1, total=1, loss=None)
            return Progress.read(self.folder(stage_id) / PROGRESS) if PROGRESS in files else None
        return None

    def _output(self, stage_id: str, manifest: Manifest) -> StoredTensors:
        return StoredTensors(
            self.folder(stage_id) / manifest.attempt / OUTPUT, manifest.digest, manifest.validation
        )


class Journal:
    """What a running stage leaves in its folder: a checkpoint now and then, and its progress."""

    PROGRESS_SECONDS = 1.0

    def __init__(self, folder: Place, checkpoint_seconds: float) -> None:
        self._folder, self._checkpoint_seconds = folder, checkpoint_seconds
        self._saved = self._reported = time.monotonic()
        self._left: set[str] = set()

    def load(self) -> Tensors | None:
        """A checkpoint is the SHA-256 of a safetensors file, then that file."""
        with suppress(FileNotFoundError):
            stored = (self._folder / CHECKPOINT).read()
            self._left |= {CHECKPOINT, PROGRESS}
            digest, content = stored[:32], stored[32:]
            if hashlib.sha256(content).digest() == digest:
                log.warning("%s goes on from its checkpoint", self._folder.name)
                return load(content)
            log.warning("The checkpoint of %s is damaged, so the stage starts again", self._folder.name)
        return None

    def offer(self, state: Callable[[], Tensors]) -> None:
        if time.monotonic() - self._saved >= self._checkpoint_seconds:
            pieces = serialised(state())
            (self._folder / CHECKPOINT).write([sha256_of(pieces), *pieces])
            self._left.add(CHECKPOINT)
            self._saved = time.monotonic()

    def report(self, done: int, total: int, metrics: Mapping[str, float]) -> None:
        if time.monotonic() - self._reported >= self.PROGRESS_SECONDS:
            with suppress(StorageError):  # It only moves a bar.
                Progress(done=done, total=total, loss=metrics.get("loss")).write(self._folder / PROGRESS)
            self._left.add(PROGRESS)
            self._reported = time.monotonic()

    def clear(self) -> None:
        """For when the output is stored."""
        for name in self._left:
            (self._folder / name).discard()
