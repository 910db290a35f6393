"""Tells of nodes that are lost. Ray itself waits in silence for work that no longer fits."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import ray

from orchestrator.runtime.capacity import Capacity
from orchestrator.storage.heartbeat import every

POLL_SECONDS = 3


def losses_told(warn: Callable[[str], None]) -> AbstractContextManager[None]:
    known = _alive()

    def watch() -> None:
        nonlocal known
        with suppress(ray.exceptions.RayError):
            alive = _alive()
            if lost := known - alive:
                warn(
                    f"{len(lost)} node(s) left the cluster, which now has {Capacity.measure()}. "
                    "Their work moves to the others or, if it does not fit there, waits for a new node."
                )
            known = alive

    return every(POLL_SECONDS, watch, patience=POLL_SECONDS)


def _alive() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}
