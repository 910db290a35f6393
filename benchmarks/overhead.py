"""What a trial costs beyond its training, against Tune with reused actors and against a TorchTrainer a trial."""

from typing import Any

from benchmarks.support.ours import timed_search
from benchmarks.support.stock_tune import careful_search, documented_search
from benchmarks.support.workload import IDLE_SPACE, idle_workload, objective_of, prepared
from orchestrator.storage.scratch import scratch_folder

TRIALS, DOCUMENTED_TRIALS = 200, 2


def run() -> dict[str, Any]:
    with scratch_folder() as folder:
        # As the baselines' trials have. With both cores, a trial's threads wait for the one that writes MLflow.
        spec = idle_workload(folder, TRIALS) | {"resources": {"cpus_per_worker": 1}}
        ours = timed_search(*prepared(folder / "ours", spec)).timing
        work = objective_of(*prepared(folder / "careful", spec))
        careful = careful_search(work, IDLE_SPACE, TRIALS, 1, folder)
        documented = documented_search(lambda config: 0.0, {}, DOCUMENTED_TRIALS, 1, folder)
    return {
        "ratio": careful.seconds_a_trial / ours.seconds_a_trial,
        "documented_ratio": documented.seconds_a_trial / ours.seconds_a_trial,
        "seconds_a_trial": ours.seconds_a_trial,
        "careful_seconds_a_trial": careful.seconds_a_trial,
        "documented_seconds_a_trial": documented.seconds_a_trial,
        "seconds_a_trial_after_the_first": ours.seconds_a_trial_once_started(1),
        "careful_seconds_a_trial_after_the_first": careful.seconds_a_trial_once_started(1),
        "trials": TRIALS,
    }
