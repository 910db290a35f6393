"""The ways a command ends other than well or with bad input."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from widin.core.errors import InputError

IN_STAGE = "In the stage"
"""Begins the note that an error gets on its way out of a stage."""


class SweepFailed(RuntimeError):
    """The message says all there is to say, so no traceback is shown."""


class StorageError(RuntimeError):
    """The storage refused or lost something. It is no trial's fault."""


def reason(error: BaseException) -> str:
    """On one line, for a record."""
    stages = [f" ({note})" for note in getattr(error, "__notes__", ()) if note.startswith(IN_STAGE)]
    return f"{type(error).__name__}: {one_line(str(error))}" + "".join(stages[:1])


def one_line(text: str) -> str:
    return " ".join(text.split())[:600]


@contextmanager
def needed(work: str, advice: str) -> Iterator[None]:
    """For work that a sweep cannot do without. The traceback goes to Ray's log."""
    try:
        yield
    except (InputError, StorageError, SweepFailed):
        raise
    except Exception as error:
        logging.getLogger("ray").exception("%s failed", work)
        raise SweepFailed(f"{work} failed. {reason(error)}\n{advice}") from error
