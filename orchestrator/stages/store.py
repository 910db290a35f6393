"""Stored stage outputs: `stages/<stage>-<hash>/`, each whole or absent."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from safetensors.torch import load

from orchestrator.stages.outputs import StoredTensors, Validated, serialised, sha256_of
from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.records import Stored
from widin.core.stage import Tensors

OUTPUT, MANIFEST, CHECKPOINT = "output.safetensors", "manifest.json", "checkpoint"
log = logging.getLogger(__name__)


class Manifest(Stored):
    attempt: str
    """The folder that holds the output."""
    digest: str
    size: int
    seconds: float
    validation: Validated | None = None
    data_files: Mapping[str, str] = {}
    """The digest of each file that a plug-in read for it."""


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
        self,
        stage_id: str,
        tensors: Tensors,
        seconds: float,
        validation: Validated | None = None,
        data_files: Mapping[str, str] | None = None,
    ) -> None:
        """Of attempts that finish together the first stays, so that everyone goes on from one output."""
        pieces, folder = serialised(tensors), self.folder(stage_id)
        digest, size = sha256_of(pieces).hex(), sum(map(len, pieces))
        manifest = Manifest(
            attempt=uuid.uuid4().hex[:12],
            digest=digest,
            size=size,
            seconds=seconds,
            validation=validation,
            data_files=data_files or {},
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

    def is_finished(self, stage_id: str) -> bool:
        return (self.folder(stage_id) / MANIFEST).exists()

    def _output(self, stage_id: str, manifest: Manifest) -> StoredTensors:
        return StoredTensors(
            self.folder(stage_id) / manifest.attempt / OUTPUT,
            manifest.digest,
            manifest.size,
            manifest.validation,
            manifest.data_files,
        )


class Journal:
    """A running stage's checkpoints. They are written in the background, since every worker would wait."""

    def __init__(self, folder: Place, checkpoint_seconds: float) -> None:
        self._folder, self._checkpoint_seconds = folder, checkpoint_seconds
        self._saved = time.monotonic()
        self._writing: Future[None] | None = None
        self._has_checkpoint = False

    def load(self) -> Tensors | None:
        """A checkpoint is the SHA-256 of a safetensors file, then that file."""
        self.wait()
        with suppress(FileNotFoundError):
            stored = (self._folder / CHECKPOINT).read()
            self._has_checkpoint = True
            digest, content = stored[:32], stored[32:]
            if hashlib.sha256(content).digest() == digest:
                log.warning("%s goes on from its checkpoint", self._folder.name)
                return load(content)
            log.warning("The checkpoint of %s is damaged, so the stage starts again", self._folder.name)
        return None

    def offer(self, state: Callable[[], Tensors]) -> None:
        if time.monotonic() - self._saved < self._checkpoint_seconds:
            return
        self.wait()
        copy = {name: tensor.detach().to("cpu", copy=True) for name, tensor in state().items()}
        self._saved, self._has_checkpoint = time.monotonic(), True
        writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._writing = writer.submit(self._write, copy)
        writer.shutdown(wait=False)

    def wait(self) -> None:
        """For the checkpoint that is being written. Raises its error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def clear(self) -> None:
        """For when the output is stored."""
        self.wait()
        if self._has_checkpoint:
            (self._folder / CHECKPOINT).discard()

    def _write(self, tensors: Tensors) -> None:
        pieces = serialised(tensors)
        (self._folder / CHECKPOINT).write([sha256_of(pieces), *pieces])
        self._saved = time.monotonic()
