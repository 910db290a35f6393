"""A Ray cluster of several nodes on this machine, to try `ray job submit` and `--address`.

    python cluster/local.py --nodes 2 --cpus 1                  opens a shell that can use the cluster
    python cluster/local.py --nodes 2 -- ray job submit ...     runs one command
    python cluster/local.py --nodes 2 --gpus 2                  has four logical GPUs

Ray hands out logical GPUs as it does real ones, and the work that holds one computes on the CPU.
It listens on loopback, contacts nothing, and ends with the shell or the command. Its token is in no file.
"""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import psutil
import ray
from ray.cluster_utils import Cluster

from orchestrator.runtime.embedded import kill, private_setting, with_descendants
from orchestrator.runtime.overrides import environment
from orchestrator.runtime.start import quiet_environment


class LocalCluster:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cluster = Cluster()
        self._processes: dict[str, list[psutil.Process]] = {}

    @property
    def address(self) -> str:
        """For `widin-orch sweep --address`."""
        return str(self._cluster.address)

    @property
    def dashboard(self) -> str:
        """For `ray job submit --address`."""
        return f"http://{self._cluster.webui_url}"

    @property
    def env(self) -> dict[str, str]:
        """The whole environment for a process that uses the cluster. It holds the token."""
        return {**os.environ, "RAY_API_SERVER_ADDRESS": self.dashboard}

    @property
    def nodes(self) -> list[str]:
        """The ids of the live nodes, the head first."""
        return list(self._processes)

    def add_node(self, cpus: int = 1, gpus: int = 0, env: Mapping[str, str] | None = None) -> str:
        """Returns its id. Its GPUs are logical: real ones would be claimed by every node at once."""
        variables = {"HOME": str(Path.home()), "WIDIN_LOGICAL_GPUS": "1", **(env or {})}
        options: dict[str, Any] = {"env_vars": variables}
        if not self._processes:
            options |= {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 0}
        # Nodes that unpack a job's files into one folder delete each other's.
        options["runtime_env_dir_name"] = f"runtime_resources_{len(self._cluster.list_all_nodes())}"
        with environment(HOME=str(self._folder)):
            node = self._cluster.add_node(
                num_cpus=cpus, num_gpus=gpus, dashboard_agent_listen_port=0, no_monitor=True, **options
            )
        started = [info.process.pid for infos in node.all_processes.values() for info in infos]
        self._processes[node.node_id] = [psutil.Process(pid) for pid in started]
        return str(node.node_id)

    def kill_node(self, node: str | None = None) -> None:
        """Without warning, as a power cut would. By default the newest node."""
        processes = self._processes.pop(node or self.nodes[-1])
        kill(with_descendants(processes))
        psutil.wait_procs(processes, timeout=5)

    def stop(self) -> None:
        while self._processes:
            self.kill_node()
        self._cluster.global_state.disconnect()
        self._cluster.shutdown()


@contextmanager
def local_cluster(
    nodes: Sequence[tuple[int, int]] = ((1, 0), (1, 0)), env: Mapping[str, str] | None = None
) -> Iterator[LocalCluster]:
    """`nodes` gives each node's CPUs and GPUs, the head first. This process can join it too."""
    quiet_environment()
    variables = {
        # Jobs must find the widin-orch that is installed beside this Python.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # A job with --working-dir starts in another folder.
        "WIDIN_DATA": str(Path(os.path.expanduser(os.environ.get("WIDIN_DATA") or "data")).absolute()),
        # By default `ray job stop` kills a job after 3 s, which may be before MLflow has heard of it.
        "RAY_JOB_STOP_WAIT_TIME_S": "30",
        # Ray refuses a node more GPUs than this lists.
        "CUDA_VISIBLE_DEVICES": None,
        **(env or {}),
    }
    with private_setting() as folder, environment(RAY_TMPDIR=str(folder), **variables):
        cluster = LocalCluster(folder)
        try:
            for cpus, gpus in nodes:
                cluster.add_node(cpus, gpus)
            yield cluster
        finally:
            ray.shutdown()
            cluster.stop()


@click.command(help=__doc__.replace("\n\n    ", "\n\n\b\n    "))
@click.option("--nodes", type=click.IntRange(1, 16), default=2, show_default=True)
@click.option("--cpus", type=click.IntRange(1), default=1, show_default=True, help="For each node.")
@click.option("--gpus", type=click.IntRange(0), default=0, show_default=True, help="Logical, for each node.")
@click.argument("command", nargs=-1)
def main(nodes: int, cpus: int, gpus: int, command: tuple[str, ...]) -> None:
    logging.getLogger("ray").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with local_cluster([(cpus, gpus)] * nodes) as cluster:
        click.echo(f"Ray is at {cluster.address}, and takes jobs at {cluster.dashboard}.", err=True)
        program = command or [os.environ.get("SHELL", "sh")]
        try:
            child = subprocess.Popen(program, env=cluster.env | {"RAY_ADDRESS": cluster.address})
        except OSError as error:
            raise click.UsageError(f"Cannot run {program[0]}: {error.strerror}") from error
        try:
            while child.poll() is None:
                with suppress(KeyboardInterrupt):  # Ctrl-C reaches the command too, which decides.
                    child.wait()
        finally:
            child.terminate()
    sys.exit(child.returncode if child.returncode >= 0 else 128 - child.returncode)


if __name__ == "__main__":
    main()
