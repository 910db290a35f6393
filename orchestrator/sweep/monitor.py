"""Passes what the workers post on to the terminal, to `status` and to MLflow."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from orchestrator.console.display import Display
from orchestrator.errors import StorageError
from orchestrator.stages.reporting import POST_SECONDS
from orchestrator.storage.activity import NOW, Activity, Board, Now
from orchestrator.storage.heartbeat import every
from orchestrator.tracking.mirror import Mirror

SILENT_SECONDS = 15
"""Then a worker is taken for dead."""


class Monitor:
    def __init__(self, board: Board, display: Display, mirror: Mirror, planned: Mapping[str, int]) -> None:
        """`planned` is how often each stage is still to run."""
        self._board, self._display, self._mirror = board, display, mirror
        earlier = board.finished_runs()
        self._totals = {stage: earlier[stage] + runs for stage, runs in planned.items()}
        self._heard: dict[tuple[str, int], tuple[float, float]] = {}
        """Each worker's own clock at its last post, and this process's."""
        self._turns: dict[str, str] = {}
        self._begun: Counter[str] = Counter()
        self._running: set[str] = set()
        self._lines: list[str] = []

    def look(self) -> None:
        activities = [activity for activity in self._board.running() if self._is_alive(activity)]
        firsts = sorted(
            (activity for activity in activities if not activity.rank), key=lambda first: first.began
        )
        running = {activity.id for activity in firsts}
        ended = list(filter(None, map(self._board.finished, self._running - running)))
        self._number(firsts)
        self._running = running
        self._display.show_running(firsts, self._turns)
        lines = self._display.now()
        if activities or ended or lines != self._lines:
            self._mirror.stages_changed([*activities, *ended], lines)
        if lines != self._lines:
            Now(lines=lines).write(self._board.sweep / NOW)
            self._lines = lines

    def _is_alive(self, activity: Activity) -> bool:
        """Machines' clocks differ, so it goes by whether the post has changed."""
        theirs, key = activity.began + activity.seconds, (activity.id, activity.rank)
        if self._heard.get(key, (None,))[0] != theirs:
            self._heard[key] = theirs, time.monotonic()
        if silent := time.monotonic() - self._heard[key][1] > SILENT_SECONDS:
            self._board.take_down(activity)
        return not silent

    def _number(self, running: list[Activity]) -> None:
        new = [first for first in running if first.stage in self._totals and first.id not in self._turns]
        if new:  # Runs that were too short to be seen count too.
            numbered = Counter(first.stage for first in running if first.id in self._turns)
            self._begun |= self._board.finished_runs() + numbered
        for activity in new:
            self._begun[activity.stage] += 1
            turn = self._begun[activity.stage]
            self._turns[activity.id] = f"{turn} of {max(turn, self._totals[activity.stage])}"


@contextmanager
def monitored(board: Board, display: Display, mirror: Mirror, planned: Mapping[str, int]) -> Iterator[None]:
    def clear() -> None:
        with suppress(StorageError):
            (board.sweep / NOW).remove()
            (board.sweep / "running").remove()

    clear()
    monitor = Monitor(board, display, mirror, planned)
    try:
        with every(POST_SECONDS, monitor.look, patience=POST_SECONDS):
            yield
        with suppress(StorageError):
            monitor.look()
    finally:
        display.show_running([], {})
        mirror.stages_changed([], [])
        clear()
