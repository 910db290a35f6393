"""A private Ray on this machine: on loopback, behind a random token, contacting nothing."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services, utils

from orchestrator.runtime.join import reread_token
from orchestrator.runtime.overrides import attribute, environment

# Ray's sockets lie about 70 characters below its folder, and a socket's path may have 107.
LONGEST_TEMP_ROOT = 22


@contextmanager
def embedded() -> Iterator[None]:
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    folder = Path(tempfile.mkdtemp(prefix="widin-", dir=root if len(root) <= LONGEST_TEMP_ROOT else "/tmp"))
    launcher = _Launcher()
    private = environment(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ADDRESS=None,
        RAY_API_SERVER_ADDRESS=None,
    )
    try:
        with private, attribute(ray_constants, "ENABLE_RAY_CLUSTER", False):
            reread_token()
            try:
                _start(folder, launcher)
                yield
            finally:
                launcher.stop()
    finally:
        reread_token()
        shutil.rmtree(folder, ignore_errors=True)


def usable_cpus() -> int:
    """Ray's own count knows a container's quota, but not the affinity that Slurm and taskset give."""
    quota = int(utils.get_num_cpus(override_docker_cpu_warning=True))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else quota
    return max(1, min(quota, allowed))


def _start(folder: Path, launcher: "_Launcher") -> None:
    # Without this file in HOME, Ray's head asks cloud metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with environment(HOME=str(folder)), attribute(services, "start_ray_process", launcher.start):
        ray.init(
            address="local",
            num_cpus=usable_cpus(),
            include_dashboard=True,
            dashboard_port=0,
            _temp_dir=str(folder),
        )


class _Launcher:
    """Stands in for Ray's process starter, to adjust what ray.init has no option for."""

    def __init__(self) -> None:
        self._start = services.start_ray_process
        self._home = str(Path.home())
        self._started: list[psutil.Process] = []

    def start(self, command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            # Train frees a stopped trial's workers by asking the state API. Nothing else is needed.
            command = [*command, "--modules-to-load=StateHead"]
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            # Workers inherit these. In a runtime_env they would make the prestarted workers useless.
            address = next(part for part in command if part.startswith("--gcs-address=")).partition("=")[2]
            inherited = {"HOME": self._home, "RAY_ADDRESS": address}
            options["env_updates"] = (options.get("env_updates") or {}) | inherited
        info = self._start(command, process_type, **options)
        self._started.append(psutil.Process(info.process.pid))
        return info

    def stop(self) -> None:
        """Ends whatever was started, also where ray.init was interrupted half way."""
        family = self._family()
        try:
            ray.shutdown()
        finally:
            for process in {*family, *self._family()}:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def _family(self) -> list[psutil.Process]:
        family = list(self._started)
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                family += process.children(recursive=True)
        return family
