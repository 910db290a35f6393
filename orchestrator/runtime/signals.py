"""Keeps SIGINT and SIGTERM as the caller set them up, although Ray takes them as it starts and stops."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def handlers_kept() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # There Ray cannot set Python's either.
        yield
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        # Also those that seem unchanged: Ray's C++ replaces them behind Python's back.
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    try:
        yield
    except SystemExit as error:
        if error.code == signal.SIGTERM:  # Ray's handler took it, and the caller's must hear of it.
            restore()
            signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        restore()
