"""The ways a command ends other than well or with bad input."""


class SweepFailed(RuntimeError):
    """The message says all there is to say, so no traceback is shown."""


class StorageError(RuntimeError):
    """The storage refused or lost something. It is no trial's fault."""


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def reason(error: BaseException) -> str:
    """On one line, for a record."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
