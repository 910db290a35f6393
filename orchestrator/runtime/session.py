"""A plan joined to a running cluster: how the driver gets stages run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from orchestrator.runtime.capacity import Capacity
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.nodes import losses_told
from orchestrator.runtime.observer import Observer
from orchestrator.runtime.placement import Placement
from orchestrator.runtime.preflight import check_nodes
from orchestrator.runtime.start import connected
from orchestrator.spec.messages import located
from orchestrator.spec.plan import Plan
from orchestrator.stages.pipeline import Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from widin.core.devices import native_bf16
from widin.core.stage import Runner
from widin.fitting.lab import Rungs, Task
from widin.methods.recipe import Recipe
from widin.model.scoring import Model
from widin.model.towers import Precision


@dataclass
class Session:
    plan: Plan
    task: Task
    store: StageStore
    placement: Placement
    display: Observer
    _pipelines: list[Pipeline] = field(default_factory=list)

    def pipeline(self, callers: int = 1) -> Pipeline:
        """`callers` is how many pipelines will be busy at once."""
        seconds = self.plan.spec.resources.checkpoint_seconds
        pipeline = Pipeline(self.store, Dispatcher(self.placement, callers), seconds, self.display.watching)
        self._pipelines.append(pipeline)
        return pipeline

    @property
    def rungs(self) -> Rungs | None:
        """The same chain of stages as the trials had, so that theirs are reused."""
        return Rungs() if self.plan.spec.search.prune else None

    def fit(self, recipe: Recipe, runner: Runner) -> Model:
        return recipe.fit(self.task, runner, self.rungs)

    def stages(self) -> list[str]:
        return sorted({key for pipeline in self._pipelines for key in list(pipeline.used)})


@contextmanager
def session_for(
    plan: Plan,
    storage: Place,
    address: str | None,
    log_file: Path,
    display: Observer,
    precision: Precision | None,
) -> Iterator[Session]:
    """`precision` is what `auto` meant when the sweep began, so that it keeps its stages on other hardware."""
    with connected(address, log_file), losses_told(display.warn):
        placement = Placement(Capacity.measure(), plan.spec.resources)
        with located(plan.document):
            _require_room(plan, placement)
        check_nodes(storage, _sample_of_files(plan))
        display.say(f"Cluster: {placement.capacity}")
        task = replace(plan.task, precision=precision or _native_precision(placement))
        yield Session(plan, task, StageStore(storage), placement, display)


def _require_room(plan: Plan, placement: Placement) -> None:
    for step in {step for recipe in plan.recipes for step in recipe.steps()}:
        placement.require(step.workers, step.heavy, f"{step.section}.workers")


def _native_precision(placement: Placement) -> Precision:
    if placement.gpus(1, heavy=True) or len(placement.capacity.nodes) > 1:
        return "bf16" if Dispatcher(placement).has_bf16() else "fp32"
    return "bf16" if native_bf16(torch.device("cpu")) else "fp32"


def _sample_of_files(plan: Plan) -> list[Path]:
    index = plan.index
    parts = [plan.task.train, *(index.select(domain, "test") for domain in (index.source, *index.targets))]
    images = [file for part in parts if len(part) for file in part.take([0, len(part) - 1]).files()]
    refs = [ref for towers in plan.task.towers.values() for ref in (towers.image, towers.text) if ref]
    local = [
        files for ref in (*refs, *plan.task.detectors.values()) for files in ref.files if not files.revision
    ]
    models = [Path(files.location, name) for files in local for name in files.names[:1]]
    return [*images, *models, *{one.prompts.descriptions for one in plan.recipes if one.prompts.descriptions}]
