"""A private Ray on this machine: on loopback, behind a random token, contacting nothing."""

import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._common.utils import get_system_memory
from ray._private import ray_constants, services, utils
from ray._private.node import Node

from orchestrator.runtime.join import reread_token
from orchestrator.runtime.overrides import attribute, environment
from orchestrator.storage.scratch import scratch_folder

# Ray's sockets lie up to 90 characters below this root, and a socket's path may have 107.
LONGEST_TEMP_ROOT = 16
# Ray gives its node a fixed 30 s to come up, which a very busy machine can miss.
START_ATTEMPTS = 3
ROOM_FOR_TWO_WORKERS = 6 * 2**30


@contextmanager
def embedded() -> Iterator[None]:
    for attempts_left in reversed(range(START_ATTEMPTS)):
        with private_setting() as folder, closing(_Launcher()) as launcher:
            try:
                _start(folder, launcher)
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
            with variables, attribute(ray_constants, "ENABLE_RAY_CLUSTER", False):
                reread_token()
                yield folder
    finally:
        reread_token()


def kill_with_descendants(processes: list[psutil.Process]) -> None:
    family = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def usable_cpus() -> int:
    """Ray's own count knows a container's quota, but not the affinity that Slurm and taskset give."""
    quota = int(utils.get_num_cpus(override_docker_cpu_warning=True))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else quota
    return max(1, min(quota, allowed))


def _start(folder: Path, launcher: "_Launcher") -> None:
    with environment(HOME=str(folder)), attribute(services, "start_ray_process", launcher.start):
        # One node has nothing to autoscale, and the dashboard would slow the node's start.
        with attribute(Node, "start_monitor", _skip), attribute(Node, "start_api_server", _skip):
            ray.init(
                address="local",
                num_cpus=usable_cpus(),
                dashboard_port=0,
                _temp_dir=str(folder / "ray"),  # Ray opens its own folder to every user.
                _system_config={
                    "enable_metrics_collection": False,
                    "prestart_worker_first_driver": False,
                    **_warm_workers(),
                },
            )
        # Told that the GCS is passive, Ray does not wait for the dashboard, which only Train needs, later.
        node: Any = ray._private.worker.global_worker.node
        node.start_api_server(include_dashboard=True, raise_on_failure=True, gcs_is_passive=True)


def _warm_workers() -> dict[str, int]:
    """Ray ends idle workers once trials hold the CPUs, and the comparison would import torch all over again."""
    cpus = usable_cpus()
    return {"num_workers_soft_limit": cpus} if get_system_memory() >= cpus * ROOM_FOR_TWO_WORKERS else {}


def _skip(node: Node, **options: object) -> None:
    pass


def _tied_to_raylet(argument: str) -> str:
    """After kill -9, the raylet's agents would spend a minute trying to tell the dead GCS about it."""
    option, _, command = argument.partition("=")
    setpriv = shutil.which("setpriv")
    if setpriv and option.endswith("_agent_command"):
        return f"{option}={setpriv} --pdeathsig KILL {command}"
    return argument


class _Launcher:
    """Stands in for Ray's process starter, to adjust what ray.init has no option for."""

    def __init__(self) -> None:
        self._start = services.start_ray_process
        self._home = str(Path.home())
        self._started: list[psutil.Process] = []

    def start(self, command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            # Train frees a stopped trial's workers by asking the state API. Nothing else is needed.
            command = [part for part in command if part != "--gcs-is-passive"]
            command.append("--modules-to-load=StateHead")
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            # The raylet waits for the node's agent, whose full form serves only jobs and metrics.
            agent = "--dashboard_agent_command="
            command = [f"{part} --minimal" if part.startswith(agent) else part for part in command]
            command = list(map(_tied_to_raylet, command))
            # Workers inherit these. A runtime_env would cost each of them a second start of Python.
            address = next(part for part in command if part.startswith("--gcs-address=")).partition("=")[2]
            inherited = {"HOME": self._home, "RAY_ADDRESS": address}
            options["env_updates"] = (options.get("env_updates") or {}) | inherited
        info = self._start(command, process_type, **options)
        self._started.append(psutil.Process(info.process.pid))
        return info

    def close(self) -> None:
        """Ends whatever was started, also where ray.init was interrupted half way."""
        try:
            # Nothing of Ray's is kept, so its graceful stop would only cost time.
            with attribute(Node, "kill_all_processes", _skip):
                ray.shutdown()
        finally:
            kill_with_descendants(self._started)
