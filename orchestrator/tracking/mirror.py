"""Keeps MLflow up to date from a background thread, so that a sweep never waits for it."""

import logging
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import SweepFailed
from orchestrator.storage.activity import Activity
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.lease import holder
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, SweepRecord, TrialRecord
from orchestrator.storage.replacing import complete_switch_if_writable
from orchestrator.storage.studies import StudyFolder
from orchestrator.tracking.connection import (
    BETWEEN_COMMITS_SECONDS,
    artifact_root,
    configure_mlflow,
    connect,
    default_uri,
    display_uri,
    follow_move,
    uploading,
)

if TYPE_CHECKING:
    from orchestrator.tracking.writer import Writer

log = logging.getLogger(__name__)

OFF = "none"
"""The tracking URI that mirrors nothing."""
BEHIND = "MLflow is behind: {} The next start, or `widin-orch ui`, brings it up to date."
_LONGEST_PAUSE = 10.0
_TRIES_AT_CLOSE = 3
_LIVE_SECONDS = 5
_GATHERING_SECONDS = 0.25
"""From the start of one round of writes to the next. A trial that begins and ends within it is written once."""


def chosen_uri(storage: Place, given: str | None) -> str:
    return given or os.environ.get("MLFLOW_TRACKING_URI") or default_uri(storage)


def notice_of(uri: str, storage: Place) -> str | None:
    """To say before the work, since MLFLOW_TRACKING_URI may have been set for other work."""
    if uri in (OFF, default_uri(storage)):
        return None
    return (
        f"MLflow: {display_uri(uri)} gets the runs, the model, and the report with "
        "thumbnails of your images. To keep them here, use --tracking-uri none."
    )


class Mirror:
    """Store a record first, then tell the mirror. What it misses, it finds at the next start."""

    def __init__(self, sweep: SweepFolder, uri: str) -> None:
        self._reconciler = _Reconciler(sweep, uri)
        self._uri = uri
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._changed_trials: dict[int, TrialRecord] = {}
        self._sweep_changed = True
        self._activities: dict[tuple[str, int], Activity] = {}
        self._lines: Sequence[str] = ()
        self._told = -math.inf
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def start(self) -> None:
        if self._uri != OFF:
            configure_mlflow()
            self._thread.start()

    def trial_changed(self, record: TrialRecord) -> None:
        snapshot = record.model_copy(deep=True)
        with self._lock:
            self._changed_trials[record.number] = snapshot
        self._wake.set()

    def sweep_changed(self) -> None:
        """The sweep's record, its results or another of its files was written."""
        with self._lock:
            self._sweep_changed = True
        self._wake.set()

    def stages_changed(self, activities: Sequence[Activity], lines: Sequence[str]) -> None:
        """`lines` say what is running now."""
        if self._uri == OFF:
            return
        with self._lock:
            self._activities |= {(activity.id, activity.rank): activity for activity in activities}
            self._lines = lines
        if not lines or time.monotonic() - self._told > _LIVE_SECONDS:
            self._told = time.monotonic()
            self._wake.set()

    def close(self, timeout: float, *, waits_for_uploads: bool = False) -> str | None:
        """None when MLflow has everything, or else the reason why it has not.

        With `waits_for_uploads`, the time in which it sends files or trials is not counted.
        """
        if self._thread.ident is None:
            return None if self._uri == OFF else "The MLflow mirror was not started."
        self._closing.set()
        self._wake.set()
        left = timeout
        while left > 0 and self._thread.is_alive():
            written = self._reconciler.trials_written
            self._thread.join(wait := min(left, 1))
            # An upload that is cut short begins anew, so on a slow line it would never end.
            is_sending = uploading.is_set() or self._reconciler.trials_written > written
            left -= 0 if waits_for_uploads and is_sending else wait
        if self._thread.is_alive():
            late = f"MLflow at {display_uri(self._uri)} did not catch up within {timeout:g} s."
            return self._problem or late
        return self._problem

    def _work(self) -> None:
        pause, tries_left = 0.5, _TRIES_AT_CLOSE
        while True:
            self._wake.clear()
            last, began = self._closing.is_set(), time.monotonic()
            with self._lock:
                trials, self._changed_trials = self._changed_trials, {}
                sweep_changed, self._sweep_changed = self._sweep_changed, False
                live, self._activities = ([*self._activities.values()], self._lines), {}
            try:
                self._reconciler.reconcile(trials, live, sweep_changed=sweep_changed, afresh=last)
            except Exception as error:
                self._note(error)
                tries_left -= last
                if not tries_left or (self._closing.is_set() and "timed out" in str(error)):
                    return
                if self._closing.wait(pause):
                    time.sleep(0.2)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            self._problem, pause = None, 0.5
            if last:
                return
            self._closing.wait(max(began + _GATHERING_SECONDS - time.monotonic(), BETWEEN_COMMITS_SECONDS))
            self._wake.wait()

    def _note(self, error: Exception) -> None:
        problem = f"MLflow at {display_uri(self._uri)} is not up to date: {_cause(error, self._uri)}"
        if self._problem is None:
            log.info("%s The mirror will try again.", problem)
        self._problem = problem


class _Reconciler:
    """Remembers the records, so that the cost of a change does not grow with the sweep."""

    def __init__(self, folder: SweepFolder, uri: str, *, driven: bool = True) -> None:
        """`driven` is whether a driver is running the sweep."""
        self._folder, self._uri, self._driven = folder, uri, driven
        self.trials_written = 0
        self._trials: dict[int, TrialRecord] = {}
        self._read_stored_trials = False
        self._in_step: tuple[Writer, SweepRecord] | None = None

    def reconcile(
        self,
        changed: dict[int, TrialRecord],
        live: tuple[Sequence[Activity], Sequence[str]] = ((), ()),
        *,
        sweep_changed: bool,
        afresh: bool,
    ) -> None:
        """`afresh` reads MLflow again and checks every run, as happens anyway after an error."""
        self._trials |= changed
        in_step, self._in_step = self._in_step, None
        if in_step is None or afresh:
            sweep = self._record()
            writer = self._open(sweep)
            sweep_changed, due = True, set(self._trials)
        else:
            (writer, sweep), due = in_step, set(changed)
            if sweep_changed:
                sweep = self._record()
                due |= {number for number, trial in self._trials.items() if not trial.finished}
        if sweep_changed:
            writer.write_sweep(self._folder, sweep)
        writer.write_trials(sweep, [self._trials[number] for number in sorted(due)], self._count_trial)
        writer.write_progress(sweep, self._trials)
        writer.write_live(*live)
        if sweep_changed:
            writer.write_files(self._folder)
        self._in_step = writer, sweep

    def _count_trial(self) -> None:
        self.trials_written += 1

    def _record(self) -> SweepRecord:
        sweep = self._folder.record()
        if sweep is None:
            raise FileNotFoundError(f"{self._folder.place} holds no sweep record")
        # A driver that was killed leaves its record running.
        if sweep.state == "running" and not self._driven:
            return sweep.model_copy(update={"state": "interrupted"})
        return sweep

    def _open(self, sweep: SweepRecord) -> "Writer":
        from orchestrator.tracking.writer import Writer

        if not self._read_stored_trials:
            self._trials = {trial.number: trial for trial in self._folder.trials()} | self._trials
            self._read_stored_trials = True
        follow_move(self._folder.storage, self._uri)
        return Writer(connect(self._uri), sweep, artifact_root(self._folder.storage, self._uri))


def rebuild(storage: Place, uri: str) -> int:
    """Mirrors every sweep and study of the storage, and says how many sweeps there are."""
    configure_mlflow()
    folders = [folder for folder in SweepFolder.all_in(storage) if folder.record()]
    for folder in folders:
        try:
            _mirror_stored(folder, uri)
        except Exception as error:
            where = f"{folder.place} to MLflow at {display_uri(uri)}"
            raise SweepFailed(f"Cannot mirror {where}: {_cause(error, uri)}") from None
    for study in StudyFolder.finished_in(storage):
        if problem := mirror_study(study, uri):
            raise SweepFailed(f"Cannot mirror {study.place}: {problem}")
    return len(folders)


def _mirror_stored(sweep: SweepFolder, uri: str) -> None:
    driven = holder(sweep / "lease.json") is not None
    complete_switch_if_writable(sweep.place)
    _Reconciler(sweep, uri, driven=driven).reconcile({}, sweep_changed=True, afresh=True)


def mirror_study(study: StudyFolder, uri: str) -> str | None:
    """None when MLflow has it, or else the reason why it has not."""
    if uri == OFF:
        return None
    configure_mlflow()
    from orchestrator.tracking.studies import write_study

    try:
        write_study(connect(uri), study, artifact_root(study.storage, uri))
    except Exception as error:
        return f"MLflow at {display_uri(uri)} is not up to date: {_cause(error, uri)}"
    return None


def mirror_adaptation(
    sweep: SweepFolder,
    output: Place,
    uri: str,
    summary: str,
    figures: Mapping[str, float],
    settings: Mapping[str, object],
) -> tuple[str | None, str | None]:
    """The new run's id, or else the reason why MLflow has none."""
    if uri == OFF or (record := sweep.record()) is None:
        return None, None
    configure_mlflow()
    from orchestrator.tracking.adaptations import parent_run, write_adaptation

    try:
        follow_move(sweep.storage, uri)
        client = connect(uri)
        if parent_run(client, record) is None:
            _mirror_stored(sweep, uri)
        parent = parent_run(client, record)
        assert parent is not None
        return write_adaptation(client, parent, output, summary, figures, settings), None
    except Exception as error:
        return None, f"MLflow at {display_uri(uri)} did not get this round: {_cause(error, uri)}"


def _cause(error: BaseException, uri: str) -> str:
    """The innermost error says `Connection refused`, where the outermost fills a screen."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    text = without_credentials(str(error).replace(uri, display_uri(uri))) or type(error).__name__
    return " ".join(text.split())[:300].rstrip(".") + "."
