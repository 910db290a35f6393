"""A running stage, as the log, `status` and MLflow show it."""

import io

import pytest
from click.testing import CliRunner
from rich.console import Console

from orchestrator.cli.commands import cli
from orchestrator.console.display import Display
from orchestrator.stages.reporting import reported
from orchestrator.storage.activity import Activity, Board
from orchestrator.storage.lease import leased
from orchestrator.sweep.monitor import monitored
from orchestrator.tracking.connection import default_uri
from orchestrator.tracking.mirror import Mirror
from tests.support.mlflow_runs import eventually, history, runs_of
from tests.support.sweeps import make_trial, start_sweep
from tests.support.workshop import CPU
from widin.core.stage import Progress

pytestmark = pytest.mark.slow


def status(place):
    return CliRunner().invoke(cli, ["status", str(place)]).output


@pytest.mark.parametrize(
    ("owner", "words", "prefix"),
    [({"trial": 0}, "trial 0", "live"), ({"row": "best"}, "row best", "live/row best seed 1")],
)
def test_a_fine_tune_is_shown_everywhere_while_it_runs(storage, client, monkeypatch, owner, words, prefix):
    for name in (
        "stages.reporting.POST_SECONDS",
        "sweep.monitor.POST_SECONDS",
        "tracking.mirror._LIVE_SECONDS",
    ):
        monkeypatch.setattr(f"orchestrator.{name}", 0.05)
    sweep, log = start_sweep(storage, trials=[make_trial(0, "running")]), io.StringIO()
    board, mirror = Board(sweep.place), Mirror(sweep, default_uri(storage))
    board.charge(Activity(stage="finetune", id="finetune-earlier", began=0, seconds=900, workers=2, gpus=1))
    first = Activity(stage="finetune", id="finetune-now", seed=1, workers=2, began=1, **owner)

    def run():
        parent, children = runs_of(client)
        return children.get(0) if "trial" in owner else parent

    mirror.start()
    with (
        leased(sweep / "lease.json"),
        monitored(board, Display(Console(file=log, width=200)), mirror, {"finetune": 5}),
        reported(board, first, CPU) as report,
        reported(board, first.model_copy(update={"rank": 1}), CPU),
    ):
        for epoch in (1, 2):
            report(Progress(epoch, 90, 100 * epoch, {"loss": 1 / epoch, "val_accuracy": 10 * epoch}))
        line = f"({words}, seed 1; 2 of 6): epoch 2/90, loss 0.500, validation accuracy 20.0, "
        eventually(lambda: run() and line in runs_of(client)[0].data.tags.get("widin.running", ""))
        assert all(line in text and "images/s, 0:" in text for text in (log.getvalue(), status(sweep.place)))
        eventually(lambda: f"{prefix}/finetune/worker 1/memory_gb" in run().data.metrics)
        assert history(client, run(), f"{prefix}/finetune/val_accuracy") == [(1, 10), (2, 20)]
        report(Progress(3, 90, 300, {"loss": 0.1, "val_accuracy": 30}))
    assert mirror.close(60) is None
    assert history(client, run(), f"{prefix}/finetune/val_accuracy") == [(1, 10), (2, 20), (3, 30)]
    assert "epoch" not in status(sweep.place) + runs_of(client)[0].data.tags["widin.running"]
    assert (board.spending()["finetune"].runs, board.spending()["finetune"].gpu_hours) == (2, 0.5)


def test_a_sweep_that_is_starting_says_so(storage):
    with leased(storage / "sweeps/new/lease.json"):
        assert status(storage / "sweeps/new").startswith("new: starting (process ")


def test_a_trial_that_was_shown_live_is_still_compared_by_its_objective(storage, client):
    mirror = Mirror(start_sweep(storage, trials=[make_trial(0, "running")]), default_uri(storage))
    mirror.stages_changed([Activity(stage="head", id="a", trial=0, began=1, curves={"loss": [(1, 2)]})], [])
    mirror.start()
    eventually(lambda: any("live/head/loss" in run.data.metrics for run in runs_of(client)[1].values()))
    running = runs_of(client)[1][0].info.run_id
    mirror.trial_changed(trial := make_trial(0))
    assert mirror.close(60) is None
    assert next(iter(client.get_run(running).data.metrics.items())) == ("objective", trial.objective)
    assert runs_of(client)[1][0].info.run_id == running
