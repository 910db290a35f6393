"""Keeps Ray's output off the terminal."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from orchestrator.runtime.overrides import attribute
from orchestrator.runtime.ray_internals import worker_output_to

LOGGERS = ("ray", "ray.tune", "ray.train", "ray.data")
FORMAT = "%(asctime)s\t%(levelname)s %(filename)s:%(lineno)s -- %(message)s"


class _QuietHandler(logging.StreamHandler[TextIO]):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the log is cut short. The error to show is that of the write that mattered."""


@contextmanager
def _appending(file: Path) -> Iterator[TextIO]:
    stream = file.open("a", 1, encoding="utf-8", errors="backslashreplace")
    try:
        yield stream
    finally:
        with suppress(OSError):
            stream.close()


@contextmanager
def logs_to(log_file: Path) -> Iterator[TextIO]:
    """Appends Ray's logging, Python's warnings and whatever workers and raylets print."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with _appending(log_file) as log, ExitStack() as stack:
        handler = _QuietHandler(log)
        handler.setFormatter(logging.Formatter(FORMAT))

        def note(source: str, number: object, text: str) -> None:
            record = {"levelname": "OUTPUT", "filename": source, "lineno": number, "msg": text}
            handler.handle(logging.makeLogRecord(record))

        def show_warning(message: str, category: type[Warning], file: str, line: int, *_: object) -> None:
            note(file, line, f"{category.__name__}: {message}")

        for logger in map(logging.getLogger, LOGGERS):
            stack.enter_context(attribute(logger, "handlers", [handler]))
            stack.enter_context(attribute(logger, "propagate", False))
        stack.enter_context(worker_output_to(note))
        stack.enter_context(attribute(warnings, "showwarning", show_warning))
        yield log


@contextmanager
def native_errors_to(log: TextIO) -> Iterator[None]:
    """Ray's C++ writes to descriptor 2 while it starts and stops, and its processes inherit that."""
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        os.dup2(log.fileno(), 2)
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
