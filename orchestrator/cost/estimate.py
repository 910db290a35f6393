"""What planned work will take on the cluster at hand. `check --estimate` and the time limit both ask here."""

import math
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.compare.speed import speed_of
from orchestrator.cost.rehearsal import Rehearsal, Timing
from orchestrator.cost.work import Work, kind_of
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.search.slots import trial_slots
from orchestrator.stages.per_picture import MIN_SLICE
from widin.core.graph import Computation
from widin.fitting.lab import Lab

# In units of the command's own start, which shows how fast this machine imports, loads and starts processes.
SEARCH_STARTS, CLOSING_STARTS, STARTS_AN_ENCODER = 0.8, 0.5, 0.2


@dataclass(frozen=True)
class Estimate:
    seconds: float
    gpu_hours: float
    """While stages compute."""
    bytes: int


class Estimator:
    def __init__(self, session: Session, rehearsal: Rehearsal) -> None:
        self._session, self._rehearsal = session, rehearsal
        self._rehearsed: dict[Hashable, tuple[Work, Timing]] = {}
        self._speeds: dict[Hashable, float] = {}

    def whole(self, works: Sequence[Work], start: float) -> Estimate:
        """`start` is the seconds that this command took to reach the cluster, as the sweep will."""
        towers = {work.lab.recipe.encoders: work.lab for work in works}
        seconds = self.seconds(works) + self._seconds_starting(works)
        seconds += start * (1 + CLOSING_STARTS + STARTS_AN_ENCODER * len(towers))
        gpu_seconds = sum(work.runs * self._each(work) * self._gpus(work) for work in works)
        # Embeddings are stored in shards, and again as whole sets. The saved model holds its towers.
        size = sum(work.runs * self._size(work) * (1 + work.step.stage.per_picture) for work in works)
        size += sum(speed_of(self._session, lab).megabytes * 1e6 for lab in towers.values())
        return Estimate(seconds, gpu_seconds / 3600, round(size))

    def seconds(self, works: Sequence[Work], share: float = 1) -> float:
        """On that share of the images. Runs of one stage in one phase go side by side, as far as they fit."""
        seconds = 0.0
        for (phase, _, workers), alike in _grouped(works).items():
            runs, lanes = sum(work.runs for work in alike), self._lanes(alike)
            total = sum(work.runs * self._each(work, share, runs) for work in alike)
            if alike[0].step.stage.per_picture:
                shards = sum(work.runs * math.ceil(share * work.images / MIN_SLICE) for work in alike)
                seconds += total / max(1, min(lanes, shards))
                continue
            waves = math.ceil(round(runs / lanes, 6))
            seconds += waves * total / runs
            if workers > 1:  # The winner's repeats share their Train jobs.
                seconds += self._timed(alike[0])[1].start * (1 if phase == "winner" else waves)
        return seconds

    def images_a_second(self, lab: Lab) -> float:
        """That the whole cluster embeds."""
        placement = self._session.placement
        share = placement.share(1, heavy=True)
        return self._speed(lab) * placement.capacity.slots(share.cpus, share.gpus)

    def _seconds_starting(self, works: Sequence[Work]) -> float:
        """A phase begins in new processes. So does what follows a Train job, where that took their GPUs."""
        for work in works:
            self._timed(work)
        starts = [timing.start for timing in self._rehearsal.timings.values() if timing.workers == 1] or [0]
        phases = {"rows" if work.phase == "winner" else work.phase for work in works}
        trains = sum(
            1 if phase == "winner" else math.ceil(sum(work.runs for work in alike) / self._lanes(alike))
            for (phase, _, workers), alike in _grouped(works).items()
            if workers > 1 and self._session.placement.uses_gpus
        )
        launches = sum(
            sum(work.runs for work in alike) / self._lanes(alike) for alike in _grouped(works).values()
        )
        return max(starts) * (len(phases) + trains) + min(starts) * launches

    def _each(self, work: Work, share: float = 1, callers: float = 1) -> float:
        """The seconds of one run."""
        if work.step.stage.per_picture:
            return work.passes(share) / self._speed(work.lab)
        rehearsed, timing = self._timed(work, callers)
        # A fine-tune's fixed part is loading its tower. Any other stage's grows with the images.
        fixed = timing.fixed * (1 if work.step.stage.heavy else share * work.images / rehearsed.images)
        return fixed + timing.training * work.passes(share) / rehearsed.passes()

    def _size(self, work: Work) -> float:
        return self._timed(work)[1].size * (work.images if work.step.stage.per_picture else 1)

    def _gpus(self, work: Work) -> float:
        placement, step = self._session.placement, work.step
        if work.phase == "search" and step.workers == 1 and not step.stage.heavy:
            return placement.share(trial_slots(self._session.plan, placement)).gpus
        return step.workers * placement.gpus(step.workers, heavy=step.workers == 1 or step.stage.heavy)

    def _lanes(self, alike: Sequence[Work]) -> int:
        """Trials that share a GPU are taken to share its speed too."""
        placement, step = self._session.placement, alike[0].step
        heavy = step.stage.heavy or (placement.uses_gpus and step.workers == 1)
        callers = 1 if heavy else math.ceil(sum(work.runs for work in alike))
        share = placement.share(callers, step.workers, heavy)
        lanes = placement.capacity.slots(share.cpus, share.gpus) // step.workers
        in_trials = alike[0].phase == "search"
        return max(1, min(lanes, trial_slots(self._session.plan, placement)) if in_trials else lanes)

    def _speed(self, lab: Lab) -> float:
        if lab.recipe.encoders not in self._speeds:
            self._speeds[lab.recipe.encoders] = speed_of(self._session, lab).images_a_second
        return self._speeds[lab.recipe.encoders]

    def _timed(self, work: Work, callers: float = 1) -> tuple[Work, Timing]:
        """The first work of its kind, and how its rehearsal went."""
        if (kind := kind_of(work.step, work.lab)) not in self._rehearsed:
            self._rehearsal.launcher = self._session.dispatcher(math.ceil(callers))
            compute = Computation(self._rehearsal)
            with needed(f"Timing the stage '{work.step.stage.name}'", "The sweep would fail there too."):
                off_main_thread(lambda: compute(work.step))
            self._rehearsed[kind] = (
                work,
                self._rehearsal.timings[work.step.stage.id(compute.inputs_of(work.step))],
            )
        return self._rehearsed[kind]


def _grouped(works: Sequence[Work]) -> dict[tuple[str, str, int], list[Work]]:
    groups: dict[tuple[str, str, int], list[Work]] = defaultdict(list)
    for work in works:
        groups[work.phase, work.step.stage.name, work.step.workers].append(work)
    return groups


@contextmanager
def estimating(session: Session) -> Iterator[Estimator]:
    scratch = session.store.folder(f"rehearsal-{uuid.uuid4().hex[:24]}")  # After a kill, `clean` finds it.
    try:
        yield Estimator(session, Rehearsal(scratch, session.dispatcher()))
    finally:
        scratch.remove()
