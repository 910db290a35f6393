"""Processes that keep a GPU from one stage to the next.

Ray cannot reuse a task's process once it has started CUDA, and a new one takes seconds to import and to load
its models. So these are actors. A thread drives each, and gives it work only when it is up and idle: work
never waits for a worker whose node is lost or has not come yet.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from orchestrator.runtime.placement import Placement, Share
from orchestrator.runtime.threads import Recalled, Waiter, gathered, results_of

RETRIES = 3
"""How often work begins again after its process has died."""
IDLE_SECONDS = 300
"""Then a worker gives its GPU back, as when one long stage is all that is left of a comparison."""
Work = Callable[[torch.device], Any]
log = logging.getLogger("ray")


class GpuWorker:
    def ready(self) -> None:
        pass

    def run(self, work: Work, share: Share) -> Any:
        return work(share.occupy())


# By default a trial's actors would be confined to its own reservation, which holds no GPU.
_Actor: Any = ray.remote(scheduling_strategy="DEFAULT")(GpuWorker)


@dataclass(eq=False)
class _Call:
    work: Work
    future: Future[Any] = field(default_factory=Future)
    deaths: int = 0


class GpuWorkers:
    """Up to `most` workers, started as work comes. Any number of threads may give them work at once."""

    def __init__(self, share: Share, most: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self.share, self._most, self._idle_seconds = share, most, idle_seconds
        self._changed = threading.Condition()
        self._queue: deque[_Call] = deque()
        self._workers = self._busy = self._standing_aside = 0
        self._closed = False

    @classmethod
    def filling(cls, placement: Placement, idle_seconds: float = IDLE_SECONDS) -> Self:
        """Up to one for each GPU."""
        room = placement.at_once(1, heavy=True)
        return cls(placement.share(room, heavy=True), room, idle_seconds)

    def run(self, works: Sequence[Work]) -> list[Any]:
        """Raises the first error at once, and then drops the works that have not begun."""
        calls = [_Call(work) for work in works]
        self._enqueue(calls)
        try:
            return gathered([call.future for call in calls])
        finally:
            with self._changed:
                own = set(calls)
                self._queue = deque(call for call in self._queue if call not in own)

    @contextmanager
    def standing_aside(self) -> Iterator[None]:
        """Inside it, a worker ends as soon as it has nothing to do, so that Tune or Train can have its GPU."""
        with self._changed:
            self._standing_aside += 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._standing_aside -= 1

    def close(self) -> None:
        """Ends the workers, busy ones too. Threads that wait for them get Recalled."""
        with self._changed:
            self._closed = True
            self._enqueue([])

    def _enqueue(self, calls: Sequence[_Call]) -> None:
        with self._changed:
            self._queue.extend(calls)
            while self._closed and self._queue:
                self._queue.pop().future.set_exception(Recalled())
            while not self._closed and self._workers < min(self._most, self._busy + len(self._queue)):
                self._workers += 1
                Waiter(self._drive).start()
            self._changed.notify_all()

    def _unwanted(self) -> bool:
        with self._changed:
            return self._closed or (self._standing_aside > 0 and not self._queue)

    def _drive(self) -> None:
        """One worker's life. If work is left at its end, another takes its place."""
        actor = _Actor.options(num_cpus=self.share.cpus, num_gpus=self.share.gpus).remote()
        try:
            came_up = False
            with suppress(RayError):
                results_of([actor.ready.remote()], self._unwanted)
                came_up = True
            while (call := self._take()) and self._serve(actor, call, came_up):
                pass
        except Recalled:
            pass
        finally:
            ray.kill(actor)
            with self._changed:
                self._workers -= 1
                self._enqueue([])

    def _take(self) -> _Call | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._unwanted(), self._idle_seconds)
            if not self._queue:
                return None
            self._busy += 1
            return self._queue.popleft()

    def _serve(self, actor: Any, call: _Call, came_up: bool) -> bool:
        """Whether the worker can go on. After any error it cannot: one of CUDA's would spoil all later work."""
        # A worker that never came up counts against the call, or one that never can would hang it.
        began, again = not came_up, []
        try:
            if came_up:  # One that died while it was idle is no fault of this call.
                results_of([actor.ready.remote()], lambda: self._closed)
                began = True
            (result,) = results_of([actor.run.remote(call.work, self.share)], lambda: self._closed)
        except RayTaskError as error:
            error.cause.__cause__ = error  # for the worker's traceback
            call.future.set_exception(error.cause)
        except RayError as death:
            log.warning("A GPU worker died: %s", death)
            call.deaths += began
            if call.deaths > RETRIES:
                call.future.set_exception(death)
            else:
                again.append(call)
        except BaseException as error:
            call.future.set_exception(error)
        else:
            call.future.set_result(result)
            return True
        finally:
            with self._changed:
                self._busy -= 1
                self._enqueue(again)
        return False
