"""Trials and stages that fail for real: by their settings, or because their process is killed."""

import shutil
from contextlib import suppress

import psutil
import pytest

from tests.faults.bench import NAME, assert_mirrored
from tests.faults.processes import descendants
from tests.support.mlflow_runs import runs_of

pytestmark = [pytest.mark.slow, pytest.mark.long]

TOO_WIDE = 10**13
"""Its weights would not fit in any address space."""
ENDLESS = 10**9
LONG_PROMPT = "a red circle and " * 80 + "{class}"


def one_at_a_time(own, others):
    """A grid whose cells each differ from the spec in one key: a key applies while the earlier are as they were."""
    keys = list(others)
    return {
        key: {"grid": [*others[key], own[key]], "when": {earlier: [own[earlier]] for earlier in keys[:at]}}
        for at, key in enumerate(keys)
    }


def trial_with(bench, key, value):
    return next((trial for trial in bench.sweep.trials() if trial.params.get(key) == value), None)


@pytest.fixture(scope="module")
def troubled(new_bench):
    own = {"prompts.use": "short", "head.hidden": 32, "head.lr": 0.01, "head.epochs": 3}
    others = {
        "prompts.use": ["long"],
        "head.hidden": [TOO_WIDE],
        "head.lr": [1e30],
        "head.epochs": [ENDLESS, 4],
    }
    bench = new_bench(
        {
            **own,
            "prompts.sets": {"short": ["the image of {a} {class}"], "long": [LONG_PROMPT]},
            "search": {"concurrency": 1, "space": one_at_a_time(own, others)},
            "compare.rows": {"wild": {"head.lr": 1e30}},
        }
    )
    driver = bench.start_sweep()
    driver.until(lambda: trial_with(bench, "head.epochs", ENDLESS))

    def killed_for_good():
        actors = descendants("ray::ResourceTrainable.train", driver.process.pid)
        if trial_with(bench, "head.epochs", ENDLESS).finished:
            return True
        for actor in actors:
            with suppress(psutil.NoSuchProcess):
                actor.kill()
        return False

    driver.until(killed_for_good)
    driver.ends_with(1)
    return bench


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("prompts.use", "long", "tokens that the text tower reads"),
        ("head.hidden", TOO_WIDE, "allocate memory"),
        (
            "head.lr",
            1e30,
            "Diverged: The loss is nan in epoch 1. Try a lower learning rate. (In the stage 'head'.)",
        ),
        (
            "head.epochs",
            ENDLESS,
            "Its process died 3 times, as happens when memory runs out. Ray said: The actor died",
        ),
    ],
    ids=["raises", "allocation", "nan", "killed"],
)
def test_a_trial_fails_with_its_reason(troubled, key, value, reason):
    trial = trial_with(troubled, key, value)
    assert (trial.state, trial.objective) == ("failed", None)
    assert reason in trial.error
    assert trial.error in troubled.commands[0].output
    assert reason in runs_of(troubled.mlflow(), NAME)[1][trial.number].data.tags["widin.reason"]


def test_the_search_goes_on_after_failures(troubled):
    assert [trial.state for trial in troubled.sweep.trials()] == ["complete", *["failed"] * 4, "complete"]


def test_a_failed_row_of_the_comparison_is_named_and_gives_no_results(troubled):
    assert "Failed: The comparison's row 'wild' failed. Diverged" in troubled.commands[0].output
    assert not (troubled.sweep / "results.json").exists()
    assert_mirrored(troubled, troubled.mlflow(), "FAILED")


def test_a_sweep_whose_first_trials_all_fail_stops_and_shows_why(new_bench, troubled):
    space = {"head.lr": {"loguniform": [1e29, 1e30]}}
    bench = new_bench({"head.lr": 1e30, "search": {"trials": 50, "concurrency": 1, "space": space}})
    shutil.copytree(troubled.storage.local / "stages", bench.storage.local / "stages")  # Spares embedding.
    output = bench.start_sweep().ends_with(1)
    assert "Failed: No trial succeeded, of 5 tried:\n  Diverged: The loss is nan" in output
    assert [trial.state for trial in bench.sweep.trials()] == ["failed"] * 5
    assert_mirrored(bench, bench.mlflow(), "FAILED")


def test_a_shared_stage_that_fails_is_named(new_bench, troubled):
    bench = new_bench({"align": {"mode": "linear", "lr": 1e30}, "search.space": {"head.lr": {"grid": [0.1]}}})
    shutil.copytree(troubled.storage.local / "stages", bench.storage.local / "stages")
    output = bench.start_sweep().ends_with(1)
    assert "Failed: Work that every trial needs failed. Diverged" in output
    assert "(In the stage 'align'.)" in output
    assert bench.sweep.trials() == []
    assert_mirrored(bench, bench.mlflow(), "FAILED")
