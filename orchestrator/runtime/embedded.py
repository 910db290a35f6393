"""A private Ray on this machine: on loopback, behind a random token, contacting nothing."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray

from orchestrator.runtime import ray_internals
from orchestrator.runtime.overrides import environment
from orchestrator.storage.scratch import scratch_folder

# Ray's sockets lie up to 90 characters below this root, and a socket's path may have 107.
LONGEST_TEMP_ROOT = 16
# Ray gives its node a fixed 30 s to come up, which a very busy machine can miss.
START_ATTEMPTS = 3
ROOM_FOR_TWO_WORKERS = 6 * 2**30


@contextmanager
def embedded(trains: bool = True) -> Iterator[None]:
    """Ray is told of only the GPUs that torch can use."""
    from orchestrator.runtime import gpus  # It imports torch, which `private_setting` does without.

    gpu_count = gpus.usable_count()
    for attempts_left in reversed(range(START_ATTEMPTS)):
        with private_setting() as folder, _all_ended() as processes:
            try:
                with gpus.count_not_overridden(), ray_internals.lean_head(state_api=trains):
                    _start(folder, gpu_count, processes)
            except Exception:
                if not attempts_left:
                    raise
                logging.getLogger("ray").exception("Ray did not start. Trying again.")
                continue
            yield
            return


@contextmanager
def private_setting() -> Iterator[Path]:
    """Gives a Ray started inside it loopback, a new token and a temporary folder.

    That folder must be the head's HOME: its file stops Ray asking cloud metadata addresses where it runs.
    """
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    variables = environment(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ADDRESS=None,
        RAY_API_SERVER_ADDRESS=None,
    )
    try:
        with scratch_folder(root if len(root) <= LONGEST_TEMP_ROOT else "/tmp") as folder:
            (folder / "ray_bootstrap_config.yaml").write_text("{}")
            with variables, ray_internals.loopback_only():
                ray_internals.reread_token()
                yield folder
    finally:
        ray_internals.reread_token()


def usable_cpus() -> int:
    """Ray's own count knows a container's quota, but not the affinity that Slurm and taskset give."""
    quota = ray_internals.cpu_quota()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else quota
    return max(1, min(quota, allowed))


def _start(folder: Path, gpu_count: int, processes: list[psutil.Process]) -> None:
    # The watcher is one more process for each Train job, and nothing drains this node.
    variables = {"HOME": str(Path.home()), "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
    confined = ray_internals.confined_head(
        variables, started=lambda pid: processes.append(psutil.Process(pid))
    )
    # Ray opens its own folder to every user, so that goes inside ours.
    with confined, environment(HOME=str(folder), RAY_TMPDIR=str(folder)):
        ray.init(
            address="local",
            num_cpus=usable_cpus(),
            num_gpus=gpu_count,
            include_dashboard=True,
            dashboard_port=0,
            _system_config={
                "enable_metrics_collection": False,
                "prestart_worker_first_driver": False,
                "preload_python_modules": ["orchestrator.runtime.new_worker"],
                **_warm_workers(),
            },
        )


def _warm_workers() -> dict[str, int]:
    """Ray ends idle workers once trials hold the CPUs, and the comparison would import torch all over again."""
    cpus = usable_cpus()
    roomy = ray_internals.memory_quota() >= cpus * ROOM_FOR_TWO_WORKERS
    return {"num_workers_soft_limit": cpus} if roomy else {}


@contextmanager
def _all_ended() -> Iterator[list[psutil.Process]]:
    """Ends the processes that are put in the list, also where ray.init was interrupted half way."""
    processes: list[psutil.Process] = []
    try:
        yield processes
    finally:
        family = with_descendants(processes)  # Once the raylet is gone, its workers cannot be found.
        try:
            ray.shutdown()
        finally:
            kill(family)
            psutil.wait_procs(processes, timeout=5)


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def with_descendants(processes: list[psutil.Process]) -> list[psutil.Process]:
    family = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    return family
