"""Tells of nodes that are lost. Ray itself waits in silence for work that no longer fits."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import ray

from orchestrator.runtime.capacity import Capacity

POLL_SECONDS = 3


@contextmanager
def losses_told(warn: Callable[[str], None]) -> Iterator[None]:
    ended = threading.Event()

    def watch(known: set[str]) -> None:
        while not ended.wait(POLL_SECONDS):
            with suppress(ray.exceptions.RayError):
                alive = _alive()
                if lost := known - alive:
                    warn(
                        f"{len(lost)} node(s) left the cluster, which now has {Capacity.measure()}. "
                        "Their work moves to the others or, if it does not fit there, waits for a new node."
                    )
                known = alive

    watcher = threading.Thread(target=watch, args=(_alive(),), name="nodes", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join(POLL_SECONDS)


def _alive() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}
