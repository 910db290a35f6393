"""Trials an hour, against the documented recipe with stock wording. Each trial trains a new projector."""

from typing import Any

from benchmarks.support.documented import documented_seconds
from benchmarks.support.ours import timed_search
from benchmarks.support.workload import VIT_B_TEXT, kit_of, prepared, random_workload
from orchestrator.runtime.placement import Share
from orchestrator.storage.records import TrialRecord
from orchestrator.storage.scratch import scratch_folder

TRIALS, BASELINE_TRIALS, AT_ONCE, IMAGES = 20, 2, 2, 640
SPACE = {"projector.lr": [2e-4, 2e-2], "head.lr": [3e-5, 3e-3], "loss.class_alignment": [0.25, 2]}


def run() -> dict[str, Any]:
    space = {key: {"loguniform": bounds} for key, bounds in SPACE.items()}
    with scratch_folder() as folder:
        spec: dict[str, Any] = random_workload(folder, IMAGES, VIT_B_TEXT) | {
            "projector": {"epochs": 2},
            "head": {"epochs": 20},
            "search": {"trials": TRIALS, "concurrency": AT_ONCE, "heads_per_projector": 1, "space": space},
            "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
        }
        seconds = timed_search(*prepared(folder, spec)).seconds
        stock = spec | {"encoders": spec["encoders"] | {"wording": "stock"}}
        kit = kit_of(*prepared(folder, stock), Share(cpus=1, gpus=0))

        def work(params: dict[str, Any]) -> float:
            record = kit.run(TrialRecord(number=0, params=params, started=0), at_rung=lambda _: None)
            if record.objective is None:
                raise RuntimeError(record.error)
            return record.objective

        baseline_seconds = documented_seconds(work, SPACE, BASELINE_TRIALS, AT_ONCE, folder)
    ours, baseline = 3600 * TRIALS / seconds, 3600 * BASELINE_TRIALS / baseline_seconds
    return {"ratio": ours / baseline, "trials_an_hour": ours, "baseline_trials_an_hour": baseline}
