"""Reads a sweep back from MLflow."""

import math
import time


def runs_of(client, name="pacs"):
    """The parent run, or None, and the children by trial number. It fails on a run that exists twice."""
    experiment = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id], max_results=5000) if experiment else []
    by_trial = {int(run.data.tags.get("widin.trial", -1)): run for run in runs}
    assert len(by_trial) == len(runs), sorted(run.info.run_name for run in runs)
    return by_trial.pop(-1, None), by_trial


def statuses(client, name="pacs"):
    return {number: run.info.status for number, run in runs_of(client, name)[1].items()}


def objective_of(run):
    """None until the trial gives one. A run that was shown live holds NaN in its place."""
    objective = run.data.metrics.get("objective", math.nan)
    return None if math.isnan(objective) else objective


def history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def eventually(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
