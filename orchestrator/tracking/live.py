"""What MLflow is shown of stages while they run. Unlike the rest of the mirror, it cannot be rebuilt."""

import math

from orchestrator.storage.activity import Activity
from orchestrator.tracking.runs import Point, legal_key, points_of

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
    figures: dict[str, object] = {f"worker {activity.rank}": activity.load}
    if not activity.rank:
        figures |= activity.model_dump(include={"images_a_second", "seconds_left"})
    return [*points, *points_of(figures, began + 1000 * second, second, (LIVE, *owner, activity.stage))]
