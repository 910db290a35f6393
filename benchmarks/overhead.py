"""What a trial costs beyond its training, against a TorchTrainer for each trial."""

from typing import Any

from benchmarks.support.documented import documented_seconds
from benchmarks.support.ours import idle_search
from orchestrator.storage.scratch import scratch_folder

TRIALS, BASELINE_TRIALS = 200, 2


def run() -> dict[str, Any]:
    with scratch_folder() as folder:
        ours = idle_search(folder, TRIALS)
        baseline = documented_seconds(lambda config: 0.0, {}, BASELINE_TRIALS, 1, folder) / BASELINE_TRIALS
    seconds = ours.seconds / TRIALS
    return {
        "ratio": baseline / seconds,
        "seconds_a_trial": seconds,
        "seconds_a_trial_after_the_first": (ours.ends[-1][0] - ours.ends[0][0]) / (TRIALS - 1),
        "baseline_seconds_a_trial": baseline,
        "trials": TRIALS,
    }
