"""What a sweep shares with others: its name, its stages and its MLflow."""

import shutil
import socket
from types import SimpleNamespace

import pytest

from orchestrator.stages.store import StageStore
from orchestrator.storage.records import SweepFolder
from tests.faults.bench import RATES, assert_as_if_undisturbed
from tests.faults.processes import Gate

pytestmark = [pytest.mark.slow, pytest.mark.long]

SEARCH = {"search": {"trials": 3, "concurrency": 1, "space": RATES}}


@pytest.fixture(scope="module")
def pair(new_bench):
    """Two sweeps in one storage, with a copy of the data each. One is held in a shard that the other needs."""
    bench = new_bench(SEARCH)
    copied = shutil.copytree(bench.data, bench.folder / "copy")
    image, its_copy = (bench.images(root=root)[-1] for root in (bench.data, copied))
    hurried = ["name=hurried", f"data.root={copied}", "search.time_budget_minutes=0.001"]
    with socket.socket() as no_mlflow:
        no_mlflow.bind(("127.0.0.1", 0))
        first = bench.start_sweep("--tracking-uri", f"http://127.0.0.1:{no_mlflow.getsockname()[1]}")
        first.until_said("Data:")
        gate = Gate(image)
        first.until(gate.reached)
        refused = bench.start_sweep("--set", f"data.root={shutil.copytree(copied, bench.folder / 'ungated')}")
        second = bench.start_sweep(
            "--tracking-uri", "none", *(part for one in hurried for part in ("--set", one))
        )
        second.until_said("Data:")
        its_copy.write_bytes(b"Embedding this again would end the second sweep.")
        second.until_said("Cluster:")
        second.until(lambda: b"is being computed by" in (bench.storage / "sweeps/hurried/ray.log").read())
        refusal = refused.ends_with(2)
        gate.open()
        outputs = [driver.ends_with(0) for driver in (first, second)]
    return SimpleNamespace(
        bench=bench,
        first_pid=first.process.pid,
        refusal=refusal,
        outputs=outputs,
        hurried=SweepFolder(bench.storage / "sweeps/hurried"),
    )


def test_a_second_driver_is_refused_and_the_first_goes_on(pair):
    assert f"Another driver is running this sweep: process {pair.first_pid} " in pair.refusal
    assert len(pair.bench.finished()) == 3


def test_of_two_sweeps_that_need_one_stage_at_once_the_second_waits_and_both_get_it_whole(pair):
    assert_as_if_undisturbed(pair.bench, [*pair.bench.sweep.trials(), *pair.hurried.trials()])
    for stage in (pair.bench.storage / "stages").children():
        output = StageStore(pair.bench.storage).get(stage.name).file
        assert sorted(stage.files()) == sorted(["manifest.json", "/".join(output.parts[-2:])])


def test_a_time_budget_ends_the_search_and_still_gives_a_model(pair):
    assert [trial.state for trial in pair.hurried.trials()] == ["complete"]
    assert "ended after 1 of 3 trials, because its time budget was spent." in pair.outputs[1]
    assert (pair.hurried / "model/model.json").exists()


def test_a_sweep_finishes_with_mlflow_down_for_good(pair):
    assert "Warning: MLflow is behind" in pair.outputs[0]
    assert "Connection refused" in pair.outputs[0]
    assert pair.bench.sweep.record().state == "complete"
