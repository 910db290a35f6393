"""`cub_unimodal` with tiny towers, through `ray job submit`, on two logical GPUs. Then first contact's failures."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

from orchestrator.cli.commands import cli
from orchestrator.runtime import rendezvous, train
from orchestrator.runtime.capacity import Capacity
from orchestrator.runtime.dispatch import Dispatcher
from orchestrator.runtime.needs import UnfitNode
from orchestrator.runtime.placement import Placement, Share
from orchestrator.runtime.start import connected
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.resources import ResourceSettings
from orchestrator.stages.pipeline import Job, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.faults.bench import FAIR_SHARE
from tests.support.cluster import local_cluster, submit
from tests.support.workshop import nested
from widin.core.stage import Stage
from widin.training.finetuning import FINETUNE

pytestmark = [pytest.mark.slow, pytest.mark.long]
GREEDY = """
import ray, torch
from widin.plugins import Method, Settings

class Own(Settings):
    needs: float = 0.25

def fit(data, settings):
    held = ray.get_runtime_context().get_assigned_resources()
    if max(amount for name, amount in held.items() if name.startswith("GPU")) < settings.needs:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return torch.nn.Linear(data.x.shape[1], data.classes)

METHOD = Method("greedy", fit, Own)
"""


@pytest.fixture(scope="module")
def cluster():
    with local_cluster([(3, 2)], env=FAIR_SHARE) as cluster:
        yield cluster


def sweep_on(cluster, folder, spec):
    (file := folder / "spec.yaml").write_text(json.dumps(nested({"name": "tiny", **spec})))
    arguments = [str(file), "--storage", str(folder / "runs")]

    def planned():
        described = json.loads(CliRunner().invoke(cli, ["check", *arguments, "--json"]).stdout)
        return {stage["stage"]: stage["runs"] for stage in described["stages"] if stage["stage"] != "score"}

    before, job = planned(), submit(cluster, "widin-orch", "sweep", *arguments, "--tracking-uri", "none")
    assert job.returncode == 0, job.stdout
    sweep = SweepFolder.open(str(folder / "runs/sweeps/tiny"))
    results = json.loads((sweep / "results.json").read())
    return SimpleNamespace(before=before, after=planned(), log=job.stdout, sweep=sweep, results=results)


@pytest.fixture(scope="module")
def unimodal(cluster, workshop, tmp_path_factory):
    spec = {
        "extends": "cub_unimodal",
        "data": {"dataset": None, "root": str(workshop.data), "source": "photo"},
        "encoders": {"image": workshop.vit, "text": workshop.bert},
        **{f"{stage}.epochs": 3 for stage in ("align", "projector", "head")},
        "search.trials": 2,
        "compare": {"seeds": 2, "baselines": ["zero_shot"]},
    }
    return sweep_on(cluster, tmp_path_factory.mktemp("unimodal"), spec)


def test_it_fine_tunes_on_every_gpu_and_validates(unimodal):
    assert "Fine-tuning the image tower (30 images) on 2 Ray Train workers: done" in unimodal.log
    assert [len(trial.curves["finetune/val_accuracy"]) for trial in unimodal.sweep.trials()] == [3, 3]


def test_it_runs_what_the_plan_counts_and_then_nothing_is_left(unimodal):
    spent = unimodal.results["spent"]
    assert [spent[stage]["runs"] for stage in ("finetune", "word", "head")] == [2, 3, 3]
    assert [unimodal.before[stage] for stage in ("finetune", "word", "head")] == [2, 3, 3]
    assert set(unimodal.after.values()) == {0}
    assert spent["finetune"]["gpu_hours"] == pytest.approx(2 * spent["finetune"]["seconds"] / 3600)
    assert "What the sweep spent" in (unimodal.sweep / "report.html").read().decode()


def test_a_trial_that_is_starved_of_gpu_memory_runs_again_with_more(cluster, workshop, tmp_path):
    (tmp_path / "greedy.py").write_text(GREEDY)
    spec = {
        "data": {"root": str(workshop.data), "source": "photo"},
        "encoders.image": workshop.clip,
        "method": "greedy.py:METHOD",
        "search": {"concurrency": 1, "space": {"plugins.greedy.needs": {"grid": [0.25, 1]}}},
        "resources.gpus_per_worker": 0.5,
        "compare": {"seeds": 1, "baselines": []},
    }
    greedy = sweep_on(cluster, tmp_path, spec)
    assert "It runs again, and trials now take 1 of a GPU" in greedy.log
    assert [trial.state for trial in greedy.sweep.trials()] == ["complete"] * 2


def test_a_waiting_trials_stages_share_one_gpu_process_which_can_fine_tune(cluster, workshop, tmp_path):
    which_process = Stage("process", 1, lambda context, number: {"id": torch.tensor(os.getpid())})
    stage, inputs = workshop.recorded({"align.mode": "finetune", "method": "class_means"}).last("finetune")
    with connected(cluster.address, tmp_path / "ray.log"):
        dispatcher = Dispatcher(Placement(Capacity.measure(), ResourceSettings()))
        with dispatcher.with_own_workers() as launcher:
            pipeline = Pipeline(StageStore(Place.parse(tmp_path)), launcher, 60)
            processes = {pipeline.run(which_process, number=number)["id"].item() for number in range(3)}
            assert len(pipeline.run(stage, **inputs)["curve/loss"]) == 3
    assert len(processes) == 1


def train_under(config, cluster, folder, monkeypatch):
    monkeypatch.setattr(train, "torch_config", contextmanager(lambda: (yield config)))
    job = Job(FINETUNE, "finetune-never", {}, StageStore(Place.parse(folder)), 60)
    with connected(cluster.address, folder / "ray.log"):
        off_main_thread(lambda: train.train_on_workers([job], 2, Share(1, 0)))


def test_workers_that_cannot_meet_say_so_and_are_not_started_again(cluster, tmp_path, monkeypatch):
    config = rendezvous._Config(init_method=f"file://{tmp_path}/no/such/folder", meeting_seconds=3)
    with pytest.raises(UnfitNode, match=r"(?s)cannot reach each other over gloo.*NCCL_SOCKET_IFNAME"):
        train_under(config, cluster, tmp_path, monkeypatch)


def test_a_worker_that_dies_as_it_starts_is_not_retried_for_ever(cluster, tmp_path, monkeypatch):
    class Dying(rendezvous._Backend):
        def on_start(self, worker_group, backend_config):
            with (tmp_path / "starts").open("a") as starts:
                starts.write("x")
            worker_group.execute_single(0, os._exit, 1)

    @dataclass
    class Config(rendezvous._Config):
        backend_cls = Dying

    monkeypatch.setattr(train, "ATTEMPTS", 2)
    with pytest.raises(Exception, match="failed to initialize"):
        train_under(Config(init_method="tcp"), cluster, tmp_path, monkeypatch)
    assert (tmp_path / "starts").read_text() == "xx"
