"""Work that a stop must not cut in half."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def uninterrupted(work: Callable[[], Result]) -> Result:
    """Python raises a signal's exception in the main thread alone, so it takes effect when the work is done."""
    with ThreadPoolExecutor(1, thread_name_prefix="uninterrupted") as thread:
        return thread.submit(work).result()
