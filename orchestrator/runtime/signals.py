"""Keeps SIGINT and SIGTERM working as the caller set them up, whatever Ray is doing."""

import functools
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import ray
from ray._private import utils

from orchestrator.runtime.overrides import attribute

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Ray takes SIGTERM twice as it starts, in Python and in C++, and resets it as it stops."""
    try:
        with attribute(utils, "set_sigterm_handler", lambda handler: None):
            yield
    finally:
        # Python still remembers the handlers that C++ replaced behind its back.
        for number in SIGNALS if _in_main_thread() else ():
            signal.signal(number, signal.getsignal(number) or signal.SIG_DFL)


@contextmanager
def waits_interruptible() -> Iterator[None]:
    """Makes what a signal handler raises come out of ray.get and ray.wait.

    They end for a KeyboardInterrupt, but wait on through any other exception. So it travels as one.
    """
    waiting = False
    raised: list[BaseException] = []

    def relay(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            if not waiting:
                raise
            raised.append(error)
            raise KeyboardInterrupt from None

    def interruptible(wait: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(wait)
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal waiting
            if waiting or not _in_main_thread():
                return wait(*arguments, **options)
            try:
                waiting = True
                return wait(*arguments, **options)
            finally:
                waiting = False
                if raised:
                    raise raised.pop() from None

        return call

    relays = {}
    for number in SIGNALS if _in_main_thread() else ():
        if callable(handler := signal.getsignal(number)):
            relays[number] = functools.partial(relay, handler)
            signal.signal(number, relays[number])
    try:
        with attribute(ray, "get", interruptible(ray.get)), attribute(ray, "wait", interruptible(ray.wait)):
            yield
    finally:
        for number, installed in relays.items():
            original = installed.args[0]
            if signal.getsignal(number) is installed:
                signal.signal(number, original)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
