"""Each command that reads images, as a whole process, against a careful script that does the least of its work.

The model is `auto`'s on the blood cells, from ./runs. Nothing that a command stores is there for the next.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

from benchmarks.support import careful_commands
from benchmarks.support.races import ROUNDS, in_turns, inputs_of
from benchmarks.support.shift_sets import ShiftSet
from widin.core.devices import native_bf16
from widin.core.errors import InputError, suggest

COMMANDS = {
    "check": "check auto --set data.root={images}",
    "predict": "predict {sweep}/model {images} --output labels.csv",
    "evaluate": "evaluate {sweep}/model {images}",
    "embed": "embed {sweep}/model {images} --output vectors.parquet",
    "adapt": "adapt {sweep} {images} --output adapted --tracking-uri none",
}
NEED_MANY = "check", "adapt"


def run(sample: int | None = None, only: Sequence[str] = tuple(COMMANDS)) -> dict[str, Any]:
    if unknown := sorted(set(only) - set(COMMANDS)):
        raise InputError(f"There is no part '{unknown[0]}'. {suggest(unknown[0], COMMANDS)}")
    cells, figures = ShiftSet("blood_cells", "small").swept(), dict[str, Any]()
    with tempfile.TemporaryDirectory() as scratch:
        for size, paths in inputs_of(sample, Path(scratch)).items():
            for command in (command for command in only if size != "one" or command not in NEED_MANY):
                ways = {way: partial(_run, way, command, cells) for way in ("ours", "careful")}
                _, seconds, _ = in_turns(ways, paths, ROUNDS if size == "one" else 1)
                figures[f"{command} {size}"] = {"ratio": seconds["careful"] / seconds["ours"], **seconds}
    return {"ratio": min(race["ratio"] for race in figures.values()), **figures}


def _run(way: str, command: str, cells: ShiftSet, paths: list[Path]) -> None:
    with tempfile.TemporaryDirectory(dir=cells.folder) as scratch:
        images, sweep = Path(scratch, "images"), Path(scratch, "runs", "sweeps", cells.title)
        shutil.copytree(cells.sweep, sweep, copy_function=os.link)
        classes = cycle(sorted((cells.folder / "pool").iterdir()))
        for number, (path, label) in enumerate(zip(paths, classes, strict=False)):
            (images / label.name).mkdir(parents=True, exist_ok=True)
            (images / label.name / f"{number}{path.suffix}").symlink_to(path.absolute())
        if way == "ours":
            words = [word.format(sweep=sweep, images=images) for word in COMMANDS[command].split()]
            arguments = ["-m", "orchestrator", *words]
        else:
            dtype = "bfloat16" if native_bf16("cpu") else "float32"
            arguments = [careful_commands.__file__, command, str(images), "output", dtype]
        cold = os.environ | {"XDG_CACHE_HOME": scratch, "HF_HUB_CACHE": HF_HUB_CACHE}
        subprocess.run([sys.executable, *arguments], cwd=scratch, env=cold, stdout=sys.stderr, check=True)
