"""The errors that blame the input or the settings, not the program."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can fix. `key` is the dotted spec key at fault, where there is one."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class Diverged(ArithmeticError):
    """A loss or a score is not finite."""


def suggest(given: object, known: Iterable[str]) -> str:
    """A sentence that offers the likely fix for a name that is not among `known`."""
    names = list(known)
    spelled = {name.lower(): name for name in names}
    if close := get_close_matches(str(given).lower(), spelled, n=1):
        return f"Did you mean '{spelled[close[0]]}'?"
    shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {shown}." if names else "There is none to choose from."


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """An InputError inside it that names no key gets this one."""
    try:
        yield
    except InputError as error:
        error.key = error.key or key
        raise
