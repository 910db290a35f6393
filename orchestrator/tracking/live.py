"""What MLflow is shown of stages while they run. Unlike the rest of the mirror, it cannot be rebuilt."""

import math

from orchestrator.storage.activity import Activity
from orchestrator.tracking.runs import Point, legal_key

LIVE, RUNNING = "live", "widin.running"
OBJECTIVE_TO_COME = Point("objective", math.nan, timestamp=1)
"""The UI compares runs by the metric that was logged first, which must not be a live one."""


def live_points(activity: Activity, after_epoch: int) -> list[Point]:
    """For its trial's run, or else for the sweep's. Curves go by epoch, and the rest by the stage's second."""
    owner = [] if activity.trial is not None else [activity.owner.replace(",", "")]
    began, second = round(1000 * activity.began), round(activity.seconds)
    points = [
        Point(legal_key(LIVE, *owner, activity.stage, name), value, began, epoch)
        for name, curve in activity.curves.items()
        for epoch, value in curve
        if epoch > after_epoch and not activity.rank
    ]
    figures: dict[tuple[str, ...], float | None] = {
        (f"worker {activity.rank}", name): value for name, value in activity.load.items()
    }
    if not activity.rank:
        figures |= {("images_a_second",): activity.images_a_second, ("seconds_left",): activity.seconds_left}
    return points + [
        Point(legal_key(LIVE, *owner, activity.stage, *names), value, began + 1000 * second, second)
        for names, value in figures.items()
        if value is not None
    ]
