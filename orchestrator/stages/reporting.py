"""Posts a stage's progress from a thread of its own, so that training never waits for the storage."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from orchestrator.errors import StorageError
from orchestrator.storage.activity import Activity, Board
from orchestrator.storage.heartbeat import every
from widin.core.devices import gpu_load
from widin.core.stage import Progress

POST_SECONDS = 2.0


@contextmanager
def reported(board: Board, activity: Activity, device: torch.device) -> Iterator[Callable[[Progress], None]]:
    """Gives the stage its way to report. A stage that ends well is charged to the sweep."""
    began, posted = time.monotonic(), False
    reports: list[tuple[float, Progress]] = []

    def now() -> Activity:
        load = {"memory_gb": psutil.Process().memory_info().rss / 1e9} | gpu_load(device)
        figures = {"seconds": time.monotonic() - began, "load": load}
        return activity.model_copy(update=figures | _summary(list(reports)))

    def post() -> None:
        nonlocal posted
        board.post(now())
        posted = True

    def report(progress: Progress) -> None:
        if not progress.metrics:  # Only a curve needs more than the first report and the last.
            del reports[1:]
        reports.append((time.monotonic(), progress))

    try:
        with every(POST_SECONDS, post):
            yield report
            if activity.rank == 0:
                with suppress(StorageError):
                    board.charge(now())
    finally:
        if posted:
            board.take_down(activity)


def _summary(reports: list[tuple[float, Progress]]) -> dict[str, object]:
    if not reports:
        return {}
    moment, last = reports[-1]
    summary: dict[str, object] = {"done": last.done, "total": last.total}
    summary["curves"] = {
        name: [
            (point.done, point.metrics[name]) for _, point in reports if math.isfinite(point.metrics[name])
        ]
        for name in last.metrics
    }
    # Until its first report a stage also loads its models, so the speed is taken from there on.
    since, first = reports[0]
    if last.done > first.done and moment > since:
        left = (last.total - last.done) * (moment - since) / (last.done - first.done)
        summary["images_a_second"] = (last.images - first.images) / (moment - since)
        summary["seconds_left"] = max(0, left - (time.monotonic() - moment))
    return summary
