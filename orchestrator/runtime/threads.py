"""Waits for several things on the cluster at once, while the main thread stays free to take a signal."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
        threading.Thread(target=run, args=(item, futures[-1]), daemon=True).start()
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]


def off_main_thread(work: Callable[[], Result]) -> Result:
    """For all that may start a Ray Train job: on the main thread, Train takes over Ctrl-C."""
    return side_by_side(lambda _: work(), [None])[0]
