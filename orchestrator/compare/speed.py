"""An encoder's size, and its speed on this cluster."""

from typing import NamedTuple

from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from widin.evaluation.speed import SAMPLE, SPEED
from widin.fitting.lab import Lab


class Speed(NamedTuple):
    images_a_second: float
    """Of one worker."""
    megabytes: float


def speed_of(session: Session, lab: Lab) -> Speed:
    index, runner = session.plan.index, session.pipeline()
    sets = (index.of_sources(split) for split in ("train", "val", "test"))
    images = next(images for images in sets if len(images)).without_annotations()
    sample, hardware = images.take(range(min(SAMPLE, len(images)))), str(session.placement.capacity)
    tower = lab.frozen_tower()
    found = off_main_thread(lambda: runner.run(SPEED, tower=tower, pictures=sample, hardware=hardware))
    return Speed(found["images_a_second"].item(), found["bytes"].item() / 1e6)
