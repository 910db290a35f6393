"""Embeds the new images with a saved model's own towers, once, here or on a cluster."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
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
from widin.core.stage import Tensors
from widin.data import ImageSet
from widin.encoders import ImageEncoder
from widin.model.scoring import Model
from widin.model.towers import ImageTower, embed
from widin.recipe.encoders import Precision

_towers: dict[str, ImageTower] = {}
"""Those of the model that this process opened last, by fingerprint."""


@dataclass(frozen=True)
class _SavedTower:
    """It travels as a model's place, and each worker reads the weights from the storage."""

    model: Place
    fingerprint: str
    precision: Precision

    def load(self) -> ImageEncoder:
        if self.fingerprint not in _towers:
            with loaded(str(self.model), self.precision, "cpu") as classifier:
                _keep(classifier.opened.model)
        if self.fingerprint not in _towers:
            raise SweepFailed(
                f"{self.model} was replaced while the images were embedded. Run the command again."
            )
        return _towers[self.fingerprint].load()


def _keep(model: Model) -> None:
    _towers.clear()
    _towers.update({member.tower.fingerprint: member.tower for member in model.members})


@dataclass
class _WhenNeeded:
    """A launcher that joins the cluster only for images that are not stored, so a second round needs none."""

    storage: Place
    output: Place
    pictures: ImageSet
    address: str | None
    display: Display
    stack: ExitStack = field(default_factory=ExitStack)

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        launcher = InProcess(pick_device(accelerated=False)) if jobs[0].stage.brief else self._embedder
        launcher.launch(jobs, workers)

    @cached_property
    def _embedder(self) -> Launcher:
        check_storage(self.storage)
        callers_own = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if self.address or os.environ.get("RAY_ADDRESS") or callers_own:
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

    def close(self) -> None:
        self.stack.close()


def embed_new(
    sweep: SweepFolder, model: Model, pictures: ImageSet, output: Place, address: str | None, display: Display
) -> list[Tensors]:
    """One output for each member. They are stored among the stages of the sweep's storage."""
    towers = [
        _SavedTower(sweep / "model", member.tower.fingerprint, member.tower.precision)
        for member in model.members
    ]
    _keep(model)
    try:
        with closing(_WhenNeeded(sweep.storage, output, pictures, address, display)) as launcher:
            seconds = ResourceSettings().checkpoint_seconds
            pipeline = Pipeline(StageStore(sweep.storage), launcher, seconds, display.watching)
            return [dict(embed(pipeline, tower, [pictures])[0]) for tower in towers]
    finally:
        _towers.clear()
