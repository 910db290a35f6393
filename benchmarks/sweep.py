"""Trials an hour, where each trial trains a new projector and a head.

The careful baseline reuses Tune's actors, and runs the library's text tower on prompts cut to their length.
The documented one starts a TorchTrainer for each trial, and pads prompts to 77 positions.
"""

from typing import Any

from benchmarks.support.ours import timed_search
from benchmarks.support.stock_tune import careful_search, documented_search
from benchmarks.support.workload import (
    PROMPT_POSITIONS,
    VIT_B_TEXT,
    log_uniform,
    objective_of,
    prepared,
    random_clip,
    random_workload,
)
from orchestrator.storage.scratch import scratch_folder

TRIALS, DOCUMENTED_TRIALS, AT_ONCE, IMAGES = 16, 2, 2, 192
SPACE = {"projector.lr": [2e-4, 2e-2], "head.lr": [3e-5, 3e-3], "loss.class_alignment": [0.25, 2]}


def run() -> dict[str, Any]:
    search = {"trials": TRIALS, "concurrency": AT_ONCE, "heads_per_projector": 1, "space": log_uniform(SPACE)}
    with scratch_folder() as folder:
        spec: dict[str, Any] = random_workload(folder, IMAGES, VIT_B_TEXT) | {
            "projector": {"epochs": 2},
            "head": {"epochs": 20},
            "search": search,
            "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
        }
        ours = timed_search(*prepared(folder / "ours", spec)).timing

        cut = random_clip(folder / "cut_clip", VIT_B_TEXT | {"context_length": PROMPT_POSITIONS})
        work = objective_of(
            *prepared(folder / "careful", spec | {"encoders": {"image": cut, "wording": "stock"}})
        )
        careful = careful_search(work, SPACE, TRIALS, AT_ONCE, folder)

        padded = spec["encoders"] | {"wording": "stock"}
        work = objective_of(*prepared(folder / "documented", spec | {"encoders": padded}))
        documented = documented_search(work, SPACE, DOCUMENTED_TRIALS, AT_ONCE, folder)
    started, careful_started = (one.seconds_a_trial_once_started(AT_ONCE) for one in (ours, careful))
    return {
        "ratio": careful.seconds_a_trial / ours.seconds_a_trial,
        "ratio_once_started": careful_started / started,
        "documented_ratio": documented.seconds_a_trial / ours.seconds_a_trial,
        "trials_an_hour": 3600 / ours.seconds_a_trial,
        "careful_trials_an_hour": 3600 / careful.seconds_a_trial,
        "documented_trials_an_hour": 3600 / documented.seconds_a_trial,
        "trials": TRIALS,
    }
