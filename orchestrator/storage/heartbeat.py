"""Work that is done again and again beside the real work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.errors import StorageError


@contextmanager
def every(seconds: float, work: Callable[[], object], patience: float | None = None) -> Iterator[None]:
    """A storage that is away for a moment only costs a turn. After an error, the last turn gets `patience` to end."""

    def repeat() -> None:
        while not ended.wait(seconds):
            with suppress(StorageError, OSError):
                work()

    ended, thread = threading.Event(), threading.Thread(target=repeat, name=work.__name__, daemon=True)
    thread.start()
    try:
        yield
        patience = None
    finally:
        ended.set()
        thread.join(patience)
