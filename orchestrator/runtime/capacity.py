"""What a cluster can hold. Ray waits for ever on a request that cannot fit, so this is asked first."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from widin.core.errors import InputError

UNIT = 10_000
"""Ray counts a resource in ten-thousandths."""
GROUPS_VARIABLE = "WIDIN_NODE_GROUPS"
GROUPS_EXAMPLE = f'{GROUPS_VARIABLE}="4 x 8 CPU 1 GPU"'


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0

    @classmethod
    def having(cls, resources: dict[str, float]) -> "Node":
        return cls(resources.get("CPU", 0), resources.get("GPU", 0))

    def slots(self, cpus: float, gpus: float) -> int:
        limits = [sys.maxsize]
        if cpus:
            limits.append(_times(cpus, self.cpus))
        if gpus:
            # A share of a GPU cannot straddle two of them.
            limits.append(int(self.gpus) * _times(gpus, 1) if gpus < 1 else _times(gpus, self.gpus))
        return min(limits)

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU {self.gpus:g} GPU"


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    addable: tuple[Node, ...] = ()
    """The nodes that an autoscaler may still add."""

    @classmethod
    def measure(cls) -> "Capacity":
        """Needs a connection to Ray."""
        import ray

        alive = [Node.having(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        return cls.growing(alive, _autoscaler_limit())

    @classmethod
    def growing(cls, alive: Iterable[Node], limit: Iterable[Node]) -> "Capacity":
        """`limit` is every node that the autoscaler may run, those alive included."""
        nodes = tuple(alive)
        return cls(nodes, tuple((Counter(limit) - Counter(nodes)).elements()))

    @property
    def gpus(self) -> float:
        """At full size."""
        return sum(node.gpus for node in self.nodes + self.addable)

    @property
    def largest_cpus(self) -> int:
        """Of one node."""
        return int(max(node.cpus for node in self.nodes + self.addable))

    def slots(self, cpus: float, gpus: float) -> int:
        """How many bundles of this size fit at once, at full size."""
        return min(sys.maxsize, sum(node.slots(cpus, gpus) for node in self.nodes + self.addable))

    def require(self, workers: int, cpus: float, gpus: float, key: str) -> None:
        """Refuses `workers` bundles that could never run together."""
        if gpus > 1 and gpus % 1:
            raise InputError(f"A worker takes a share of one GPU or whole GPUs, not {gpus:g}.", key)
        if workers > 1 and gpus % 1:
            raise InputError(
                f"{workers} workers cannot take {gpus:g} of a GPU each: NCCL fails when two ranks share "
                "a GPU. Give each worker a whole GPU, or use one worker.",
                key,
            )
        if (room := self.slots(cpus, gpus)) < workers:
            raise InputError(
                f"The cluster has room for {room} of the {workers} worker(s) asked for, at "
                f"{Node(cpus, gpus)} each. It has {self}. Ask for less, or add nodes. If an autoscaler "
                f"can add them, state its limits, as in {GROUPS_EXAMPLE}.",
                key,
            )

    def __str__(self) -> str:
        return _listed(self.nodes) + (f", and may add {_listed(self.addable)}" if self.addable else "")


def stated_nodes(groups: str) -> list[Node]:
    """Reads groups such as `4 x 8 CPU 1 GPU, 2 x 16 CPU`."""
    nodes = []
    for group in filter(str.strip, groups.split(",")):
        match = re.fullmatch(r"(\d{1,5})x(\d+)cpus?(?:(\d+)gpus?)?", "".join(group.lower().split()))
        if match is None:
            raise InputError(
                f"Cannot read '{group.strip()}' in {GROUPS_VARIABLE}. Write each group's most nodes and "
                f"their size, with commas between groups: {GROUPS_EXAMPLE}."
            )
        count, cpus, gpus = map(int, match.groups("0"))
        nodes += [Node(cpus, gpus)] * count
    return nodes


def launcher_nodes(config: dict[str, Any]) -> list[Node]:
    """Every node that a file for `ray up` allows, the head included."""
    nodes = []
    for name, kind in config.get("available_node_types", {}).items():
        is_head = name == config.get("head_node_type")
        most = config.get("max_workers", 2)
        workers = min(most, kind.get("max_workers", 0 if is_head else most))
        nodes += [Node.having(kind.get("resources", {}))] * (workers + is_head)
    return nodes


def _autoscaler_limit() -> list[Node]:
    # Ray's autoscaler does not publish its limits. `ray up` leaves them on the head, and KubeRay nowhere.
    if GROUPS_VARIABLE in os.environ:
        return stated_nodes(os.environ[GROUPS_VARIABLE])
    launcher_file = Path.home() / "ray_bootstrap_config.yaml"
    return launcher_nodes(YAML(typ="safe").load(launcher_file) or {}) if launcher_file.is_file() else []


def _times(part: float, whole: float) -> int:
    return round(whole * UNIT) // max(1, int(part * UNIT + 1e-6))


def _listed(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{count} x {node}" for node, count in Counter(nodes).items())
