"""A large search's mirror, in a process of its own. A trial costs MLflow's client more than it costs the search."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from orchestrator.storage.activity import Activity
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.tracking.connection import configure_mlflow, create_if_missing
from orchestrator.tracking.mirror import OFF, Mirror

MANY_TRIALS = 100
"""Fewer do not repay the process's imports."""


@contextmanager
def mirror_for(trials: int, sweep: SweepFolder, uri: str) -> Iterator[Mirror]:
    """The process has its own session, so that it outlives a Ctrl-C and can record that. It ends with its input."""
    if trials < MANY_TRIALS or uri == OFF:
        yield Mirror(sweep, uri)
        return
    process = subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    mirror = _Remote(process, sweep, uri)
    try:
        yield mirror
    finally:
        process.kill()
        process.wait()
        mirror.calls.put(None)


class _Remote(Mirror):
    """Passes each call on, through a thread, so that a full pipe holds up no caller."""

    def __init__(self, process: "subprocess.Popen[bytes]", *arguments: object) -> None:
        self.calls: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.calls.put(pickle.dumps(arguments))
        for work, pipe in ((self._send, process.stdin), (self._receive, process.stdout)):
            threading.Thread(target=work, args=[pipe], name="mlflow-pipe", daemon=True).start()

    def start(self) -> None:
        self._call("start")

    def trial_changed(self, record: TrialRecord) -> None:
        self._call("trial_changed", record)

    def sweep_changed(self) -> None:
        self._call("sweep_changed")

    def stages_changed(self, activities: Sequence[Activity], lines: Sequence[str]) -> None:
        self._call("stages_changed", activities, lines)

    def close(self, timeout: float, *, waits_for_uploads: bool = False) -> str | None:
        self._call("close", timeout, waits_for_uploads=waits_for_uploads)
        with suppress(queue.Empty):
            return self._replies.get(timeout=None if waits_for_uploads else timeout + 1)
        return f"It did not catch up within {timeout:g} s."

    def _call(self, method: str, *arguments: object, **options: object) -> None:
        self.calls.put(pickle.dumps((method, arguments, options)))

    def _send(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:
            for call in iter(self.calls.get, None):
                pipe.write(call)
                pipe.flush()

    def _receive(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                self._replies.put(pickle.load(pipe))
            except EOFError:
                self._replies.put("The process that writes to it has died.")


def _serve() -> None:
    def listen() -> None:
        """Once the driver is gone, its successor may be writing the same runs."""
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process.
    replies, calls = os.dup(1), queue.SimpleQueue[Any]()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    threading.Thread(target=listen, daemon=True).start()
    sweep, uri = calls.get()
    mirror = Mirror(sweep, uri)
    configure_mlflow()
    with suppress(Exception):  # While Ray starts. The mirror would meet the same error, and report it.
        create_if_missing(uri)
    while True:
        method, arguments, options = calls.get()
        reply = getattr(mirror, method)(*arguments, **options)
        if method == "close":
            os.write(replies, pickle.dumps(reply))


if __name__ == "__main__":
    _serve()
