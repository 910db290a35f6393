"""Times several ways of doing one thing to the same images."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import TypeVar

from widin.core.errors import InputError
from widin.data import find_images

ROUNDS = 3
Output = TypeVar("Output")


def pacs_files(sample: int | None) -> list[Path]:
    folder = Path(os.environ.get("WIDIN_TEST_DATA", ""), "pacs")
    paths = list(find_images([folder])) if folder.is_dir() else []
    if not paths:
        raise InputError("Set WIDIN_TEST_DATA to a folder that holds pacs/<domain>/<class>/<image>.")
    count = min(sample or len(paths), len(paths))
    return [paths[number * len(paths) // count] for number in range(count)]


def in_turns(
    ways: Mapping[str, Callable[[list[Path]], Output]], paths: list[Path]
) -> tuple[dict[str, Output], dict[str, float], dict[str, float]]:
    """Each way's output, and its median seconds by the clock and of CPU time, its child processes' included.

    They take turns, so that a slow minute of the machine does not fall on one of them.
    """
    for way in ways.values():
        way(paths[:1])
    outputs, rounds = {}, {name: list[tuple[float, float]]() for name in ways}
    for name, way in [*ways.items()] * ROUNDS:
        clock, cpu = time.perf_counter(), _cpu_seconds()
        outputs[name] = way(paths)
        rounds[name].append((time.perf_counter() - clock, _cpu_seconds() - cpu))
    seconds, cpu_seconds = (
        {name: median(times[at] for times in each) for name, each in rounds.items()} for at in (0, 1)
    )
    return outputs, seconds, cpu_seconds


def _cpu_seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system
