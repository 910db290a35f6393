"""Embeds the new images with a saved model's own towers, once, here or on a cluster."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.console.display import Display
from orchestrator.errors import SweepFailed
from orchestrator.runtime.preflight import check_nodes, check_storage
from orchestrator.runtime.start import connected, log_file
from orchestrator.spec.resources import ResourceSettings
from orchestrator.stages.pipeline import InProcess, Job, Launcher, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.models import loaded
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from widin.core.devices import pick_device
from widin.core.hashing import digest_of
from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.encoders import ImageEncoder
from widin.model.folder import Opened
from widin.model.towers import embed
from widin.recipe.encoders import Precision

_opened: dict[str, Opened] = {}
"""The model that this process opened last, by its version."""


@dataclass(frozen=True)
class _SavedTower:
    """It travels as a model's place, and each worker reads the weights from the storage."""

    model: Place
    version: str
    member: int
    fingerprint: str
    precision: Precision

    def load(self) -> ImageEncoder:
        if self.version not in _opened:
            with loaded(str(self.model), None, "cpu") as classifier:
                _keep(classifier.opened)
        if self.version not in _opened:
            raise SweepFailed(
                f"{self.model} was replaced while the images were embedded. Run the command again."
            )
        return _opened[self.version].model.members[self.member].tower.load()


def _keep(opened: Opened) -> str:
    _opened.clear()
    _opened[version := digest_of(opened.description.files)] = opened
    return version


def _on_a_cluster(address: str | None) -> bool:
    callers_own = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return bool(address or os.environ.get("RAY_ADDRESS") or callers_own)


@dataclass
class _WhenNeeded:
    """A launcher that joins the cluster only for images that are not stored, so a second round needs none."""

    storage: Place
    output: Place
    pictures: ImageSet
    address: str | None
    display: Display
    stack: ExitStack
    """It leaves the cluster again."""

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        launcher = InProcess(pick_device(accelerated=False)) if jobs[0].stage.brief else self._embedder
        launcher.launch(jobs, workers)

    @cached_property
    def _embedder(self) -> Launcher:
        check_storage(self.storage)
        if _on_a_cluster(self.address):
            return self.stack.enter_context(self._cluster())
        return InProcess(pick_device())

    @contextmanager
    def _cluster(self) -> Iterator[Launcher]:
        with connected(self.address, log_file(self.output)):
            from orchestrator.runtime.capacity import Capacity
            from orchestrator.runtime.dispatch import Dispatcher
            from orchestrator.runtime.placement import Placement

            placement = Placement(Capacity.measure(), ResourceSettings())
            placement.require(1, True, "")
            files = self.pictures.take([0, len(self.pictures) - 1]).files()
            check_nodes(self.storage, files, gpus=placement.uses_gpus)
            self.display.say(f"Cluster: {placement.capacity}")
            with Dispatcher(placement).with_own_workers() as dispatcher:
                yield dispatcher


def embed_new(
    sweep: SweepFolder,
    opened: Opened,
    pictures: ImageSet,
    output: Place,
    address: str | None,
    display: Display,
) -> list[Tensors]:
    """One output for each member. They are stored among the stages of the sweep's storage."""
    version, towers = _keep(opened), []
    for at, member in enumerate(opened.model.members):
        tower = _SavedTower(sweep / "model", version, at, member.tower.fingerprint, member.tower.precision)
        if tower.precision == "int8" and _on_a_cluster(address):  # Only some processors have it, and no GPU.
            tower = replace(tower, fingerprint=digest_of(tower.fingerprint, "fp32"), precision="fp32")
        towers.append(tower)
    with ExitStack() as stack:
        stack.callback(_opened.clear)
        launcher = _WhenNeeded(sweep.storage, output, pictures, address, display, stack)
        seconds = ResourceSettings().checkpoint_seconds
        pipeline = Pipeline(StageStore(sweep.storage), launcher, seconds, display.watching)
        return [dict(embed(pipeline, tower, [pictures])[0]) for tower in towers]
