"""A stage with two or more workers, as a Ray Train job."""

import logging
import uuid
from collections.abc import Sequence
from functools import partial

import ray.train.torch
import torch
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError

from orchestrator.errors import StorageError
from orchestrator.runtime.placement import Share
from orchestrator.runtime.ray_internals import lean_trainer
from orchestrator.runtime.rendezvous import torch_config
from orchestrator.stages.pipeline import Job
from orchestrator.storage.place import Place
from widin.core.devices import is_out_of_memory
from widin.core.errors import Diverged, InputError

ATTEMPTS = 4
LASTING = (Diverged, InputError, StorageError, MemoryError)
log = logging.getLogger(__name__)


def _work(jobs: Sequence[Job], share: Share) -> None:
    device = share.occupy()
    if device.type == "cuda":  # A rank sees every GPU of its group on the node.
        torch.cuda.set_device(device := ray.train.torch.get_device())
    context = ray.train.get_context()
    for job in jobs:
        job.execute(device, context.get_world_rank(), context.get_world_size())


def _fit(jobs: Sequence[Job], workers: int, share: Share, folder: Place) -> None:
    reservation = {"CPU": share.cpus} | ({"GPU": share.gpus} if share.gpus else {})
    with torch_config() as config:
        lean_trainer(
            partial(_work, jobs, share),  # The controller would unpickle a train_loop_config.
            backend_config=config,
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=share.gpus > 0, resources_per_worker=reservation
            ),
            run_config=RunConfig(
                name=folder.name,
                storage_path=folder.parent.path,
                storage_filesystem=folder.filesystem,
                # By default, Train starts workers that die as they start again and again, for ever.
                failure_config=FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
            ),
        ).fit()


def train_on_workers(jobs: Sequence[Job], workers: int, share: Share) -> None:
    """After a worker's death the group starts again, and the stage goes on from its own checkpoint.

    After running out of GPU memory it does too, since each worker then sizes its micro-batch afresh.
    Train's retries are not used: they would also repeat errors that must come again.
    """
    job = jobs[0]
    scratch = job.store.folder(job.id) / f"train-{uuid.uuid4().hex[:12]}"
    try:
        for attempt in range(1, ATTEMPTS + 1):
            unfinished = [job for job in jobs if job.store.get(job.id) is None]
            try:
                _fit(unfinished, workers, share, scratch / f"{job.stage.name}-{attempt}")
                return
            except (WorkerGroupError, ControllerError, RayActorError, OutOfMemoryError) as failure:
                causes = _causes(failure)
                lasting = [cause for cause in causes if isinstance(cause, LASTING)]
                if lasting or attempt == ATTEMPTS:
                    cause = (lasting or causes)[0]
                    raise cause from (failure.__cause__ if cause is failure else failure)
                log.warning("The workers of %s failed: %s", job.id, causes[0])
    finally:
        scratch.remove()


def _causes(failure: Exception) -> list[Exception]:
    """When one worker runs out of memory, the others fail only because it has gone."""
    if isinstance(failure, WorkerGroupError) and failure.worker_failures:
        return sorted(failure.worker_failures.values(), key=lambda cause: not is_out_of_memory(cause))
    return [failure.controller_failure if isinstance(failure, ControllerError) else failure]
