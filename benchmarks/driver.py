"""How many GPUs one driver can keep busy: its measured cost for a trial, in a simulated queue."""

import heapq
import math
import random
import shutil
import time
from itertools import count
from statistics import median
from typing import Any

from benchmarks.support.ours import idle_search
from benchmarks.support.s3_server import PROGRAM, relayed, running_s3
from orchestrator.runtime.placement import GPU_SHARES
from orchestrator.search.ledger import Ledger
from orchestrator.spec.reading import read_spec
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.scratch import scratch_folder
from widin.core.errors import InputError

IDLE_TRIALS, EARLIER_TRIALS, TIMED, LATENCY_SECONDS = 60, 1_000, 21, 0.02
PROJECTOR_SECONDS = (15, 45)
"""Assumed, for a trial with a new projector while four share a GPU. No GPU has run one."""
HEAD_SHARE, BUSY = 0.1, 0.9


def run() -> dict[str, Any]:
    if shutil.which(PROGRAM) is None:
        raise InputError("SeaweedFS is not on PATH: run .ci/tools")
    with scratch_folder() as folder:
        ends = idle_search(folder, IDLE_TRIALS).ends
    costs = {
        "tune_and_mlflow_cpu_seconds": (ends[-1][1] - ends[-1 - TIMED][1]) / TIMED,
        "proposal_cpu_seconds_at_trial_1000": _proposal_seconds(),
        "s3_seconds": 2 * _record_seconds(),
    }
    seconds = sum(costs.values())
    gpus = {
        f"gpus_on_{storage}_with_{one}_s_projectors": _most_gpus(cost, one)
        for storage, cost in (("disk", seconds - costs["s3_seconds"]), ("s3", seconds))
        for one in PROJECTOR_SECONDS
    }
    return {"seconds_a_trial": seconds, **costs, **gpus}


def _proposal_seconds() -> float:
    spec, draws = read_spec("cub")[0], random.Random(0)

    def run_trial(ledger: Ledger) -> None:
        record = ledger.begin()
        assert record
        ledger.end(record.model_copy(update={"state": "complete", "objective": draws.random()}))

    # The earlier trials are drawn at random, which is quicker.
    earlier = Ledger(spec.with_values({"search.sampler": "random"}), 100_000, [], lambda _: None, math.inf)
    for _ in range(EARLIER_TRIALS):
        run_trial(earlier)
    ledger = Ledger(spec, 100_000, list(earlier.records.values()), lambda _: None, math.inf)
    began = time.process_time()
    for _ in range(TIMED):
        run_trial(ledger)
    return (time.process_time() - began) / TIMED


def _record_seconds() -> float:
    """The driver checks its lease and writes a record as a trial starts, and again as it ends."""
    with running_s3() as near, relayed(near, LATENCY_SECONDS) as (far, _):
        sweep, seconds = SweepFolder(Place.parse(far.uri())), []
        with leased(sweep / "lease.json") as lease:
            for number in range(TIMED):
                began = time.perf_counter()
                lease.check()
                sweep.write_trial(TrialRecord(number=number, started=0))
                seconds.append(time.perf_counter() - began)
    return median(seconds)


def _most_gpus(driver_seconds: float, projector_seconds: float) -> int:
    too_many = (
        one
        for one in count(1)
        if _busy(round(one / GPU_SHARES[-1]), driver_seconds, projector_seconds) < BUSY
    )
    return next(too_many) - 1


def _busy(slots: int, driver_seconds: float, projector_seconds: float) -> float:
    """The share of the time that slots train. Each waits its turn for the driver between two trials.

    As in cub.yaml, one trial in three trains a projector and the others only a head.
    """
    draws, ends, driver_free, trained = random.Random(0), [0.0] * slots, 0.0, 0.0
    for _ in range(200 * slots):
        driver_free = max(driver_free, ends[0]) + driver_seconds
        seconds = projector_seconds * (1 if draws.random() < 1 / 3 else HEAD_SHARE) * draws.uniform(0.5, 1.5)
        heapq.heapreplace(ends, driver_free + seconds)
        trained += seconds
    return trained / sum(ends)
