"""Sends stages to the cluster, for a process that holds no CPU or GPU itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ray
from ray.exceptions import RayTaskError

from orchestrator.runtime.placement import Placement, Share
from orchestrator.runtime.threads import WAIT_SECONDS, side_by_side
from orchestrator.stages.pipeline import Job
from widin.core.devices import native_bf16

RETRIES = 3


def _execute(jobs: Sequence[Job], share: Share) -> None:
    device = share.occupy()
    for job in jobs:
        job.execute(device)


def _has_bf16(share: Share) -> bool:
    return native_bf16(share.occupy())


@cache
def _task(work: Callable[..., Any], share: Share) -> Any:
    return ray.remote(
        num_cpus=share.cpus,
        num_gpus=share.gpus,
        # A process that has started CUDA keeps that GPU and its memory, so it must end with its task.
        max_calls=1 if share.gpus else 0,
        max_retries=RETRIES,
        # By default a trial's tasks would be confined to its own reservation, which holds no CPU.
        scheduling_strategy="DEFAULT",
    )(work)


@dataclass(frozen=True)
class Dispatcher:
    placement: Placement
    callers: int = 1
    """How many others dispatch at the same time, this one included."""

    def launch(self, jobs: Sequence[Job], workers: int) -> None:
        heavy = jobs[0].stage.heavy
        # Callers mostly want the same images embedded, and then all but one of them only wait.
        share = self.placement.share(len(jobs) * (1 if heavy else self.callers), workers, heavy)
        if workers > 1:
            from orchestrator.runtime.train import train_on_workers

            groups = max(1, min(len(jobs), self.placement.at_once(workers, heavy)))
            side_by_side(lambda first: train_on_workers(jobs[first::groups], workers, share), range(groups))
            return
        if jobs[0].stage.brief:
            share = replace(share, gpus=0)
        # A GPU task pays for a new process, so it takes many jobs.
        tasks = min(len(jobs), self.placement.at_once(1, heavy)) if share.gpus else len(jobs)
        execute = _task(_execute, share).options(name=jobs[0].stage.name)
        pending = [execute.remote(jobs[first::tasks], share) for first in range(tasks)]
        try:
            while pending:
                done, pending = ray.wait(pending, timeout=WAIT_SECONDS)
                ray.get(done)
        except RayTaskError as error:
            for task in pending:
                ray.cancel(task)
            raise error.cause from error

    def has_bf16(self) -> bool:
        """Asks a machine that will run the image tower."""
        share = self.placement.share(self.placement.at_once(1, heavy=True), heavy=True)
        return bool(ray.get(_task(_has_bf16, share).remote(share)))
