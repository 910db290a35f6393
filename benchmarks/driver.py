"""How many GPUs one driver can keep busy: its measured cost for a trial, in a simulated queue."""

import heapq
import math
import random
import shutil
import time
from collections import deque
from itertools import count
from typing import Any

from benchmarks.support.ours import timed_search
from benchmarks.support.s3_server import PROGRAM, relayed, running_s3
from benchmarks.support.workload import idle_workload, prepared
from orchestrator.runtime.placement import GPU_SHARES
from orchestrator.search.ledger import Ledger
from orchestrator.spec.reading import read_spec
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.storage.recorder import recording
from orchestrator.storage.records import SweepFolder, SweepRecord, TrialRecord
from orchestrator.storage.scratch import scratch_folder
from orchestrator.tracking.connection import configure_mlflow, connect, default_uri
from orchestrator.tracking.process import mirror_for
from widin.core.errors import InputError

IDLE_TRIALS, EARLIER_TRIALS, RUNNING, TIMED, LATENCY_SECONDS = 60, 1_000, 256, 40, 0.02
PROJECTOR_SECONDS = (15, 45)
"""Assumed, for a trial with a new projector while four share a GPU. No GPU has run one."""
HEAD_SHARE, BUSY = 0.1, 0.9


def run() -> dict[str, Any]:
    if shutil.which(PROGRAM) is None:
        raise InputError("SeaweedFS is not on PATH: run .ci/tools")
    with scratch_folder() as folder:
        spec = idle_workload(folder, IDLE_TRIALS)
        spec["search"]["sampler"] = "random"  # Proposals are timed below, and so is MLflow.
        ends = timed_search(*prepared(folder, spec), mirrored=False).ends
        with running_s3() as near, relayed(near, LATENCY_SECONDS) as (far, _):
            searching, storing, waited = _cost_of_a_trial(
                SweepFolder(Place.parse(far.uri())), Place.parse(folder)
            )
    costs = {
        "tune_cpu_seconds": (ends[-1][1] - ends[-1 - TIMED][1]) / TIMED,
        "proposal_cpu_seconds": searching,
        "records_and_mlflow_cpu_seconds": storing,
        "seconds_waiting_for_s3": waited,
    }
    seconds = sum(costs.values())
    gpus = {
        f"gpus_on_s3_with_{length}_s_projectors": _most_gpus(seconds, length) for length in PROJECTOR_SECONDS
    }
    return {"seconds_a_trial": seconds, **costs, **gpus}


def _cost_of_a_trial(sweep: SweepFolder, database: Place) -> tuple[float, float, float]:
    """The CPU time of the search's thread and of the others, and the wait for records. Trials come without a pause."""
    spec, draws = read_spec("cub")[0], random.Random(0)
    waits: list[float] = []

    def end(ledger: Ledger, record: TrialRecord | None) -> None:
        assert record
        ledger.end(record.model_copy(update={"state": "complete", "objective": draws.random()}))

    def timed_keep(record: TrialRecord) -> None:
        began = time.perf_counter()
        keep(record)
        waits.append(time.perf_counter() - began)

    # The earlier trials are drawn at random, which is quicker.
    earlier = Ledger(spec.with_values({"search.sampler": "random"}), 100_000, [], lambda _: None, math.inf)
    for _ in range(EARLIER_TRIALS):
        end(earlier, earlier.begin())
    for _ in range(RUNNING):
        earlier.begin()
    unknown: dict[str, Any] = {name: {} for name in ("settings", "data", "encoders", "versions")}
    sweep.write_record(
        SweepRecord(id="0", name="cub", selection="source_val", trials=0, started=0, **unknown)
    )
    configure_mlflow()
    connect(default_uri(database))
    with (
        mirror_for(EARLIER_TRIALS, sweep, default_uri(database)) as mirror,
        leased(sweep / "lease.json") as lease,
        recording(sweep, lease, mirror.trial_changed) as keep,
    ):
        mirror.start()
        ledger = Ledger(spec, 100_000, list(earlier.records.values()), timed_keep, math.inf)
        running, marks = deque(ledger.begin() for _ in range(RUNNING)), []
        for _ in range(2 * TIMED + 1):  # The first half lets the writes of those settle.
            marks.append((time.thread_time(), time.process_time(), sum(waits)))
            end(ledger, running.popleft())
            running.append(ledger.begin())
    own, whole, waited = ((last - first) / TIMED for first, last in zip(marks[TIMED], marks[-1], strict=True))
    return own, whole - own, waited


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
