"""Times the search of a real sweep: from before Tune starts until MLflow holds every trial."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from rich.console import Console

from benchmarks.support.timing import Timing
from benchmarks.support.workload import idle_workload, prepared
from orchestrator.console.display import Display
from orchestrator.runtime.start import quiet_environment
from orchestrator.spec.plan import Plan
from orchestrator.storage.place import Place
from orchestrator.storage.records import TrialRecord
from orchestrator.tracking.connection import default_uri
from orchestrator.tracking.mirror import OFF


class Stopwatch(Display):
    seconds: float

    def __init__(self, plan: Plan, uri: str) -> None:
        super().__init__(Console(quiet=True))
        self._plan, self._uri = plan, uri
        self.ends: list[tuple[float, float]] = []
        """The clock and the driver's CPU time as each trial ended."""

    @property
    def timing(self) -> Timing:
        return Timing(self.seconds, [clock for clock, _ in self.ends])

    def show_trials(self, trials: Sequence[TrialRecord], total: int) -> None:
        self._began = time.perf_counter()

    def trial_changed(self, trial: TrialRecord) -> None:
        if trial.error:
            raise RuntimeError(trial.error)
        if trial.finished:
            self.ends.append((time.perf_counter(), time.process_time()))

    def end_trials(self) -> None:
        while self._uri != OFF and self._mirrored() < self._plan.trials:
            time.sleep(0.05)
        self.seconds = time.perf_counter() - self._began

    def _mirrored(self) -> int:
        """Asking MLflow's client would itself take a second."""
        with (
            suppress(sqlite3.OperationalError),
            closing(
                sqlite3.connect(f"file:{self._uri.removeprefix('sqlite:///')}?mode=ro", uri=True)
            ) as database,
        ):
            return int(database.execute("SELECT count(*) FROM runs WHERE status = 'FINISHED'").fetchone()[0])
        return 0


def timed_search(plan: Plan, storage: Place, mirrored: bool = True) -> Stopwatch:
    quiet_environment()
    import orchestrator.search.tuner  # noqa: F401  The baselines' clocks also start once Tune is imported.
    from orchestrator.sweep.lifecycle import run_sweep

    uri = default_uri(storage) if mirrored else OFF
    stopwatch = Stopwatch(plan, uri)
    run_sweep(plan, storage, "local", uri, stopwatch, time.time())
    return stopwatch


def idle_search(folder: Path, trials: int) -> Stopwatch:
    return timed_search(*prepared(folder, idle_workload(folder, trials)))
