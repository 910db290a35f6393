"""A plan joined to a running cluster: how the driver gets stages run."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.console.display import Display
from orchestrator.runtime import gpus
from orchestrator.runtime.capacity import Capacity
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.gpu_workers import GpuWorkers
from orchestrator.runtime.needs import Needs
from orchestrator.runtime.nodes import losses_told
from orchestrator.runtime.placement import Placement
from orchestrator.runtime.precision import fast_towers, fit_for_int8
from orchestrator.runtime.preflight import check_nodes
from orchestrator.runtime.start import connected
from orchestrator.spec.messages import located
from orchestrator.spec.plan import Plan
from orchestrator.stages.pipeline import Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.activity import Board
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepRecord
from widin.core.devices import int8_is_fastest, native_bf16
from widin.core.stage import Runner
from widin.evaluation.selection import Validation
from widin.fitting.lab import Task
from widin.methods.ensemble import Ensemble
from widin.recipe.ensemble import EnsembleSettings


@dataclass
class Session:
    plan: Plan
    task: Task
    store: StageStore
    placement: Placement
    display: Display
    board: Board | None = None
    """Where its stages are shown and charged."""
    _pipelines: list[Pipeline] = field(default_factory=list)
    workers: GpuWorkers = field(init=False)
    """They keep their GPUs while idle, so whatever reserves its own runs inside `workers.standing_aside()`."""

    def __post_init__(self) -> None:
        self.workers = GpuWorkers.filling(self.placement)

    def dispatcher(self, callers: int = 1) -> Dispatcher:
        """For the driver's own threads. It cannot travel to a trial."""
        return Dispatcher(self.placement, callers, self.workers if self.placement.uses_gpus else None)

    def pipeline(self, callers: int = 1, row: str | None = None) -> Pipeline:
        """`callers` is how many pipelines will be busy at once. `row` is the comparison's that it works for."""
        seconds = self.plan.spec.resources.checkpoint_seconds
        board = self.board and replace(self.board, row=row)
        pipeline = Pipeline(self.store, self.dispatcher(callers), seconds, self.display.watching, board)
        self._pipelines.append(pipeline)
        return pipeline

    def take_on(self, plan: Plan) -> None:
        """In place of its own, on the same hardware."""
        self.task = replace(
            plan.task, precision=self.task.precision, int8=self.task.int8, gpus=self.task.gpus
        )
        self.plan = replace(plan, task=self.task)

    def judge(self, settings: EnsembleSettings, runner: Runner) -> Validation:
        plan = self.plan
        return plan.selection.judge(
            runner, lambda task: Ensemble(settings, task).fit(runner), self.task, plan.eval_sets
        )

    def stages(self) -> list[str]:
        return sorted({stage_id for pipeline in self._pipelines for stage_id in list(pipeline.used)})


@contextmanager
def session_for(
    plan: Plan,
    storage: Place,
    address: str | None,
    log_file: Path,
    display: Display,
    record: SweepRecord | None,
) -> Iterator[Session]:
    """A sweep's `record` has the precisions that it began with, so that it keeps its stages on other hardware."""
    with connected(address, log_file, trains=_may_need_train(plan)), losses_told(display.warn):
        needs = Needs.of(plan, storage)
        placement = Placement(Capacity.measure(), plan.spec.resources, needs)
        plan = replace(plan, task=replace(plan.task, gpus=_gpus_a_tower(plan, placement)))
        with located(plan.document):
            _require_room(plan, placement)
        devices = check_nodes(storage, needs.files, gpus=placement.uses_gpus)
        display.say(f"Cluster: {placement.capacity}")
        display.say(f"Device: {_device_line(placement, devices)}")
        session = Session(plan, plan.task, StageStore(storage), placement, display)
        with closing(session.workers):
            session.task = _with_precisions(session, record)
            yield session


def _may_need_train(plan: Plan) -> bool:
    """A tower's number of workers may be left to the cluster."""
    return any(step.workers > 1 or (step.stage.heavy and step.stage.costly) for step in plan.steps)


def _gpus_a_tower(plan: Plan, placement: Placement) -> int:
    """Towers that can train side by side share the GPUs out, and then exchange no gradients."""
    search = plan.spec.search
    _, trains_a_tower = plan.needs_of_a_trial()
    towers = math.ceil(plan.trials / search.heads_per_projector) if trains_a_tower else 1
    return placement.whole_gpus // min(towers, search.concurrency or towers)


def _require_room(plan: Plan, placement: Placement) -> None:
    needs = {(step.workers, step.stage.heavy, step.section) for step in plan.steps}
    for workers, heavy, section in {(1, True, ""), *needs}:  # Whatever the method, test images are embedded.
        placement.require(workers, heavy, f"{section}.workers")


def _device_line(placement: Placement, devices: set[str]) -> str:
    if placement.uses_gpus:
        return " and ".join(sorted(devices)) or "GPUs that are still to be added"
    if placement.settings.gpus_per_worker == 0:
        return "CPU, because resources.gpus_per_worker is 0"
    if gpus.seem_present() and (cause := gpus.why_unusable()):
        return f"CPU, because this machine's GPU cannot be used: {cause}"
    return "CPU"


def _with_precisions(session: Session, record: SweepRecord | None) -> Task:
    plan = session.plan
    if record and record.precision:
        return replace(plan.task, precision=record.precision, int8=record.int8)
    ask = session.dispatcher().ask
    rounds = fast_towers(plan) and not session.placement.uses_gpus and ask(int8_is_fastest)
    return replace(
        plan.task,
        precision="bf16" if ask(native_bf16) else "fp32",
        int8=fit_for_int8(plan, session.pipeline(), session.display.say) if rounds else (),
    )
