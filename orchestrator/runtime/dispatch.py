"""Sends stages to the cluster, for a process that holds no CPU or GPU itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.runtime.gpu_workers import RETRIES, GpuWorkers, Work
from orchestrator.runtime.placement import Placement, Share
from orchestrator.runtime.threads import off_main_thread, recalls_threads, results_of, side_by_side
from orchestrator.stages.pipeline import Job
from widin.core.devices import pick_device

BETWEEN_STAGES_SECONDS = 10
"""How long a trial keeps an idle GPU. It may be waiting for another trial's Train job, which needs that GPU."""


def _run(work: Work, share: Share) -> Any:
    return work(share.occupy())


def _train(jobs: Sequence[Job], workers: int, share: Share) -> None:
    from orchestrator.runtime.train import train_on_workers

    off_main_thread(lambda: train_on_workers(jobs, workers, share))


# By default a trial's tasks would be confined to its own reservation, which holds no CPU.
_run_task: Any = ray.remote(max_retries=RETRIES, scheduling_strategy="DEFAULT")(_run)
_train_task: Any = ray.remote(max_retries=RETRIES, num_cpus=0)(_train)


@dataclass(frozen=True)
class Dispatcher:
    placement: Placement
    callers: int = 1
    """How many others dispatch at the same time, this one included."""
    gpu_workers: GpuWorkers | None = None
    """Where there are GPUs, they do all the work of one worker."""

    @contextmanager
    def with_own_workers(self) -> Iterator["Dispatcher"]:
        """For one trial, whose stages then share their processes."""
        if not self.placement.uses_gpus:
            yield self
            return
        with closing(GpuWorkers.filling(self.placement, BETWEEN_STAGES_SECONDS)) as own:
            yield replace(self, gpu_workers=own)

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        stage = jobs[0].stage
        # Callers mostly want the same images embedded, and then all but one of them only wait.
        share = self.placement.share(len(jobs) * (1 if stage.heavy else self.callers), workers, stage.heavy)
        held = self.gpu_workers.share if self.gpu_workers and workers == 1 else share
        jobs = [replace(job, gpus=held.gpus) for job in jobs]
        if workers == 1:
            self._run(
                [_on_cpu(job.execute) if stage.brief else job.execute for job in jobs], share, stage.name
            )
            return
        groups = max(1, min(len(jobs), self.placement.at_once(workers, stage.heavy)))
        with self.gpu_workers.standing_aside() if self.gpu_workers else nullcontext():
            side_by_side(lambda first: _train_group(jobs[first::groups], workers, share), range(groups))

    def ask(self, feature: Callable[[torch.device], bool]) -> bool:
        """Asks a machine that will run the image tower."""
        if not self.placement.uses_gpus and len(self.placement.capacity.nodes) == 1:
            return feature(pick_device(accelerated=False))
        share = self.placement.share(self.placement.at_once(1, heavy=True), heavy=True)
        return bool(self._run([feature], share, "precision")[0])

    def where_towers_are(self, work: Work, name: str) -> None:
        """In a worker, which has the towers loaded. Where workers hold GPUs, here, so as not to wait for one."""
        if self.placement.uses_gpus:
            work(pick_device(accelerated=False))
        else:
            self._run([work], self.placement.share(self.placement.at_once()), name)

    def _run(self, works: Sequence[Work], share: Share, name: str) -> list[Any]:
        if self.gpu_workers:  # Work for a CPU goes there too, because they may hold every core.
            return self.gpu_workers.run(works)
        task = _run_task.options(num_cpus=share.cpus, name=name)
        return _awaited([task.remote(work, share) for work in works])


def _on_cpu(work: Work) -> Work:
    return lambda device: work(pick_device(accelerated=False))


def _train_group(jobs: Sequence[Job], workers: int, share: Share) -> None:
    if not recalls_threads():
        _train(jobs, workers, share)
        return
    # Train waits inside Ray until its job ends, and nothing can call that thread back. So a task does it.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    _awaited([_train_task.options(scheduling_strategy=here).remote(jobs, workers, share)])


def _awaited(tasks: Sequence[Any]) -> list[Any]:
    try:
        return results_of(tasks)
    except RayTaskError as error:
        # Cancelling a task whose reply Ray is still filing aborts the process.
        for task in ray.wait(list(tasks), num_returns=len(tasks), timeout=0)[1]:
            ray.cancel(task)
        raise error.cause from error
