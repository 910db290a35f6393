"""Waits for several things on the cluster at once, while the main thread stays free to take a signal."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

WAIT_SECONDS = 0.2
"""The longest that one of these threads stays inside Ray at a time."""
RECALL_SECONDS = 5

Item = TypeVar("Item")
Result = TypeVar("Result")

_will_leave, _leaving = threading.Event(), threading.Event()


class Waiter(threading.Thread):
    """A thread that may use Ray, if it waits only through `results_of`. It does not hold up the exit."""

    def __init__(self, work: Callable[..., None], *arguments: object) -> None:
        super().__init__(target=work, args=arguments, daemon=True)


class Recalled(BaseException):
    """Nobody wants what this thread was waiting for."""


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Raises the first error at once."""

    def run(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[Result]] = []
    for item in items:
        futures.append(Future())
        Waiter(run, item, futures[-1]).start()
    return gathered(futures)


def gathered(futures: Sequence[Future[Result]]) -> list[Result]:
    """Raises the first error at once."""
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]


def off_main_thread(work: Callable[[], Result]) -> Result:
    """For all that may start a Ray Train job: on the main thread, Train takes over Ctrl-C."""
    return side_by_side(lambda _: work(), [None])[0]


def results_of(references: Sequence[Any], unwanted: Callable[[], bool] = lambda: False) -> list[Any]:
    """ray.get in short turns. Raises the first error at once, and Recalled when Ray is about to be left."""
    import ray

    pending = list(references)
    while pending:
        if _leaving.is_set() or unwanted():
            raise Recalled
        done, pending = ray.wait(pending, timeout=WAIT_SECONDS)
        ray.get(done)
    return list(ray.get(list(references)))


def recalls_threads() -> bool:
    """Whether this process will leave Ray, so that none of its threads may wait inside Ray for long."""
    return _will_leave.is_set()


@contextmanager
def threads_recalled() -> Iterator[None]:
    """On the way out, ends the threads that still wait. Ray aborts a process that uses it as it shuts down."""
    if _will_leave.is_set() and not _leaving.is_set():  # An outer block will do it.
        yield
        return
    _leaving.clear()
    _will_leave.set()
    try:
        yield
    finally:
        _leaving.set()
        deadline = time.monotonic() + RECALL_SECONDS
        while time.monotonic() < deadline and any(
            isinstance(thread, Waiter) for thread in threading.enumerate()
        ):
            time.sleep(0.02)


def after_waiters(work: Callable[[], None]) -> None:
    """Does the work at once or, where some threads may still use Ray, when they have ended."""
    waiters = [thread for thread in threading.enumerate() if isinstance(thread, Waiter)]

    def join_and_work() -> None:
        for waiter in waiters:
            waiter.join()
        work()

    (threading.Thread(target=join_and_work, daemon=True).start if waiters else work)()
