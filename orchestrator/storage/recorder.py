"""Stores trial records from a thread of its own, so that the next trial does not wait for the storage."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.storage.lease import Lease
from orchestrator.storage.place import in_parallel
from orchestrator.storage.records import SweepFolder, TrialRecord

LONGEST_LAG_SECONDS = 1.0
"""When a record has waited so long, the search waits too. It never runs far ahead of what a kill would keep."""
SECONDS_WHEN_STOPPED = 2.0


@contextmanager
def recording(
    sweep: SweepFolder, lease: Lease, announce: Callable[[TrialRecord], None]
) -> Iterator[Callable[[TrialRecord], None]]:
    """Gives a function that takes records. Each is announced, in order, only once it is stored.

    Leaving waits for all of them. An error in storing is raised there, or as the next record is given.
    """
    recorder = _Recorder(sweep, lease, announce)
    try:
        yield recorder.take
    except BaseException:
        recorder.close(SECONDS_WHEN_STOPPED)
        raise
    recorder.close(None)
    recorder.raise_error()


class _Recorder:
    def __init__(self, sweep: SweepFolder, lease: Lease, announce: Callable[[TrialRecord], None]) -> None:
        self._sweep, self._lease, self._announce = sweep, lease, announce
        self._changed = threading.Condition()
        self._unstored: list[tuple[float, TrialRecord]] = []
        """With when each came."""
        self._closed = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="records", daemon=True)
        self._thread.start()

    def take(self, record: TrialRecord) -> None:
        snapshot = record if record.finished else record.model_copy(deep=True)  # A running trial fills it in.
        with self._changed:
            self._unstored.append((time.monotonic(), snapshot))
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._error or not self._lags())
        self.raise_error()

    def close(self, timeout: float | None) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(timeout)

    def raise_error(self) -> None:
        if self._error:
            raise self._error

    def _lags(self) -> bool:
        return bool(self._unstored) and time.monotonic() - self._unstored[0][0] > LONGEST_LAG_SECONDS

    def _work(self) -> None:
        while not self._error:
            with self._changed:
                self._changed.wait_for(lambda: self._unstored or self._closed)
                if not (batch := [record for _, record in self._unstored]):
                    return
            try:
                self._store(batch)
            except BaseException as error:
                self._error = error
            with self._changed:
                del self._unstored[: len(batch)]
                self._changed.notify_all()

    def _store(self, batch: list[TrialRecord]) -> None:
        """All that came during the last write share one look at the lease."""
        self._lease.check()
        in_parallel(self._sweep.write_trial, {record.number: record for record in batch}.values())
        for record in batch:
            self._announce(record)
