"""Times several ways of doing one thing to the same images."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np
from PIL import Image

from widin.core.errors import InputError
from widin.data import find_images

ROUNDS = 3
SETTLING_SECONDS = 0.2
"""An engine's idle threads spin for a while, and would slow the next one."""
PHOTOGRAPH, PHOTOGRAPHS = (4000, 3000), 48
Output = TypeVar("Output")


def pacs_files(sample: int | None) -> list[Path]:
    folder = Path(os.environ.get("WIDIN_TEST_DATA", ""), "pacs")
    paths = list(find_images([folder])) if folder.is_dir() else []
    if not paths:
        raise InputError("Set WIDIN_TEST_DATA to a folder that holds pacs/<domain>/<class>/<image>.")
    count = min(sample or len(paths), len(paths))
    return [paths[number * len(paths) // count] for number in range(count)]


def inputs_of(sample: int | None, scratch: Path) -> dict[str, list[Path]]:
    """The photographs are enlarged thumbnails. Grain makes each about 4 MB, and as slow to decode as a camera's."""
    thumbnails = pacs_files(sample)
    photographs = [scratch / f"{number}.jpg" for number in range(min(PHOTOGRAPHS, len(thumbnails)))]
    grain = np.random.default_rng(0).normal(0, 6, (*PHOTOGRAPH[::-1], 1)).astype(np.int16)
    for thumbnail, photograph in zip(thumbnails, photographs, strict=False):
        smooth = np.asarray(Image.open(thumbnail).convert("RGB").resize(PHOTOGRAPH))
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(photograph, quality=92)
    return {"one": thumbnails[:1], "thumbnails": thumbnails, "photographs": photographs}


def in_turns(
    ways: Mapping[str, Callable[[list[Path]], Output]], paths: list[Path], count: int = ROUNDS
) -> tuple[dict[str, Output], dict[str, float], dict[str, float]]:
    """Each way's output, and its median seconds by the clock and of CPU time, its child processes' included.

    They take turns, so that a slow minute of the machine does not fall on one of them. Only a count of several
    rounds begins with a warming one.
    """
    for way in ways.values() if count > 1 else ():
        way(paths[:1])
    outputs, rounds = {}, {name: list[tuple[float, float]]() for name in ways}
    for name, way in [*ways.items()] * count:
        time.sleep(SETTLING_SECONDS)
        clock, cpu = time.perf_counter(), _cpu_seconds()
        outputs[name] = way(paths)
        rounds[name].append((time.perf_counter() - clock, _cpu_seconds() - cpu))
    seconds, cpu_seconds = (
        {name: median(times[at] for times in each) for name, each in rounds.items()} for at in (0, 1)
    )
    return outputs, seconds, cpu_seconds


def _cpu_seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system
