"""A whole sweep on S3 with 20 ms of latency, against the same sweep on a disk."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.support.s3_server import PROGRAM, relayed, running_s3
from benchmarks.support.workload import VIT_B_TEXT, random_workload
from orchestrator.spec.document import to_yaml
from orchestrator.storage.place import Place
from orchestrator.storage.scratch import scratch_folder
from widin.core.errors import InputError

LATENCY_SECONDS, LARGE_BYTES = 0.02, 64 * 2**20
TRAIN_IMAGES, TRIALS = 640, 16
SWEEP = {
    "name": "benchmark",
    "projector": {"epochs": 2},
    "head": {"epochs": 20},
    "search": {
        "trials": TRIALS,
        "space": {"projector.lr": {"loguniform": [1e-4, 1e-2]}, "head.lr": {"loguniform": [1e-4, 1e-2]}},
    },
}


def run() -> dict[str, Any]:
    if shutil.which(PROGRAM) is None:
        raise InputError("SeaweedFS is not on PATH: run .ci/tools")
    with scratch_folder() as folder, running_s3() as near, relayed(near, LATENCY_SECONDS) as (far, requests):
        spec = folder / "benchmark.yaml"
        spec.write_text(to_yaml(random_workload(folder, TRAIN_IMAGES, VIT_B_TEXT) | SWEEP))
        read_seconds = _large_read(Place.parse(far.uri("large")))
        _command(folder, "check", spec)  # so that neither sweep is the first to read the data and the code
        requests.clear()
        # Both log to a database of their own on the disk, and each starts from an empty storage.
        seconds, disk_seconds = (
            _command(
                folder, "sweep", spec, "--storage", storage, "--tracking-uri", f"sqlite:///{folder}/{name}.db"
            )
            for name, storage in (("s3", far.uri()), ("disk", folder / "runs"))
        )
    return {
        "ratio": seconds / disk_seconds,
        "seconds": seconds,
        "disk_seconds": disk_seconds,
        "requests": len(requests),
        "trials": TRIALS,
        "seconds_to_read_64_mib": read_seconds,
    }


def _large_read(place: Place) -> float:
    place.write(os.urandom(LARGE_BYTES))
    with tempfile.TemporaryFile() as copy:
        began = time.perf_counter()
        place.download(copy)
        return time.perf_counter() - began


def _command(folder: Path, *arguments: object) -> float:
    """The seconds that `widin-orch` takes, from its start to its exit."""
    own = {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_STATE_HOME": str(folder / "state")}
    began = time.perf_counter()
    command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
    subprocess.run(command, env=os.environ | own, stdout=sys.stderr, check=True)
    return time.perf_counter() - began
