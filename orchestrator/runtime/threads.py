"""Waits for several things on the cluster at once, while the main thread stays free to take a signal."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from orchestrator.runtime.overrides import attribute

WAIT_SECONDS = 0.2
"""The longest that one of these threads stays inside Ray at a time."""
RECALL_SECONDS = 5

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Waiter(threading.Thread):
    pass


class _Recalled(BaseException):
    pass


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Raises the first error at once. Unlike an executor's, these threads do not hold up the exit."""

    def run(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[Result]] = []
    for item in items:
        futures.append(Future())
        _Waiter(target=run, args=(item, futures[-1]), daemon=True).start()
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]


def off_main_thread(work: Callable[[], Result]) -> Result:
    """For all that may start a Ray Train job: on the main thread, Train takes over Ctrl-C."""
    return side_by_side(lambda _: work(), [None])[0]


@contextmanager
def threads_recalled() -> Iterator[None]:
    """On the way out, ends the threads that still wait. Ray aborts a process that uses it as it shuts down."""
    import ray

    leaving, get = threading.Event(), ray.get

    def get_in_turns(references: Any, *, timeout: float | None = None, **options: Any) -> Any:
        if timeout is not None or not isinstance(threading.current_thread(), _Waiter):
            return get(references, timeout=timeout, **options)
        while not leaving.is_set():
            with suppress(ray.exceptions.GetTimeoutError):
                return get(references, timeout=WAIT_SECONDS, **options)
        raise _Recalled

    with attribute(ray, "get", get_in_turns):
        try:
            yield
        finally:
            leaving.set()
            deadline = time.monotonic() + RECALL_SECONDS
            while time.monotonic() < deadline and any(isinstance(t, _Waiter) for t in threading.enumerate()):
                time.sleep(0.02)
