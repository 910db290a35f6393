"""What a sweep's workers say of their stages: `running/` while one runs, and `spent/` once it has ended."""

from collections import Counter
from dataclasses import dataclass

from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.records import Curves, Stored
from orchestrator.storage.results import Spending

NOW = "now.json"


class Activity(Stored):
    """One worker's view of one stage."""

    stage: str
    id: str
    trial: int | None = None
    row: str | None = None
    """Of the comparison. With neither, the whole sweep shares the stage."""
    seed: int | None = None
    rank: int = 0
    workers: int = 1
    gpus: float = 0
    """That each worker holds."""
    began: float
    """Seconds since 1970."""
    seconds: float = 0
    done: int = 0
    total: int = 0
    """Epochs where there are curves, and otherwise images."""
    images_a_second: float | None = None
    seconds_left: float | None = None
    curves: Curves = {}
    load: dict[str, float] = {}
    """The worker's use of memory, and of its GPU."""

    @property
    def owner(self) -> str:
        row = "shared" if self.row is None else f"row {self.row}"
        owner = row if self.trial is None else f"trial {self.trial}"
        return owner if self.seed is None else f"{owner}, seed {self.seed}"


class Now(Stored):
    """`now.json`: what the driver last said that the sweep is doing."""

    lines: list[str]


@dataclass(frozen=True)
class Board:
    """Where one trial, one row or the whole sweep posts its stages."""

    sweep: Place
    trial: int | None = None
    row: str | None = None

    def post(self, activity: Activity) -> None:
        activity.write(self._running(activity))

    def take_down(self, activity: Activity) -> None:
        self._running(activity).discard()

    def charge(self, activity: Activity) -> None:
        activity.write(self.sweep / f"spent/{activity.id}.json")

    def running(self) -> list[Activity]:
        """Those of workers that were killed are among them."""
        return self._read("running")

    def finished(self, stage_id: str) -> Activity | None:
        return Activity.read(self.sweep / f"spent/{stage_id}.json")

    def finished_runs(self) -> Counter[str]:
        """By stage, from one listing."""
        return Counter(place.name.rpartition("-")[0] for place in self._files("spent"))

    def spending(self) -> dict[str, Spending]:
        """By stage, the longest first."""
        totals: dict[str, Spending] = {}
        for activity in self._read("spent"):
            total = totals.setdefault(activity.stage, Spending())
            total.runs += 1
            total.seconds += activity.seconds
            total.gpu_hours += activity.seconds * activity.workers * activity.gpus / 3600
        return dict(sorted(totals.items(), key=lambda item: -item[1].seconds))

    def _running(self, activity: Activity) -> Place:
        return self.sweep / f"running/{activity.id}.{activity.rank}.json"

    def _files(self, folder: str) -> list[Place]:
        return [place for place in (self.sweep / folder).children() if place.name.endswith(".json")]

    def _read(self, folder: str) -> list[Activity]:
        return list(filter(None, in_parallel(Activity.read, self._files(folder))))
