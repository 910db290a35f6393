"""A tiny sweep to do harm to, and what must hold of it afterwards."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors.torch import load

from orchestrator.runtime.placement import Share
from orchestrator.search.trial import TrialKit
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.stages.store import CHECKPOINT, MANIFEST, StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.tracking.connection import configure_mlflow, connect, default_uri
from tests.faults.processes import Command
from tests.support.datasets import make_folders
from tests.support.mlflow_runs import objective_of, runs_of
from tests.support.models import tiny_clip
from widin.core.settings import assign
from widin.data import DataConfig, build_index

NAME = "tiny"
SPEC = {
    "name": NAME,
    "data": {"root": "data", "source": "photo"},
    "encoders": {"precision": "fp32"},
    "projector": {"epochs": 3},
    "head": {"epochs": 3, "lr": 0.01},
    "compare": {"baselines": ["zero_shot"], "seeds": 1},
    # One thread each, so that sums are the same to the last bit wherever they are made.
    "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0, "checkpoint_seconds": 0},
}
OWN_PROJECTORS = {"search.heads_per_projector": 1}
RATES = {"projector.lr": {"loguniform": [1e-4, 1e-2]}, "head.lr": {"loguniform": [1e-3, 1e-1]}}
TWINS = {"head.hidden": {"grid": [32]}}
"""32 is also the default width, so the two trials do the same sums under different stage keys."""
UNTRACKED = ("--tracking-uri", "none")
FAIR_SHARE = {"RAY_worker_niceness": "0"}
"""At Ray's own low priority, workers starve while other tests run."""


class Bench:
    """Its training images make three shards."""

    def __init__(self, folder, temporary, settings):
        self.folder, self.temporary, self.data = folder, temporary, folder / "data"
        self.storage = Place.parse(folder / "runs")
        self.spec, self.commands = folder / "spec.yaml", []
        make_folders(self.data, ["photo"], per_class=130)
        make_folders(self.data, ["sketch"], per_class=6)
        tree = json.loads(json.dumps(SPEC))
        for key, value in {
            "encoders.image": tiny_clip(folder / "clip"),
            **settings,
            **OWN_PROJECTORS,
        }.items():
            assign(tree, key, value)
        self.spec.write_text(json.dumps(tree))

    def start(self, *arguments, env=None):
        own = {
            **FAIR_SHARE,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "TMPDIR": str(self.temporary),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "XDG_STATE_HOME": str(self.folder / "state"),
        }
        log = self.folder / f"command-{len(self.commands)}.log"
        self.commands.append(Command(arguments, log, {**(env or os.environ), **own}))
        return self.commands[-1]

    def sweep_command(self, *options):
        return ["widin-orch", "sweep", self.spec, "--storage", str(self.storage), *options]

    def start_sweep(self, *options, env=None):
        return self.start(*self.sweep_command(*options), env=env)

    @property
    def sweep(self):
        return SweepFolder(self.storage / "sweeps" / NAME)

    def finished(self):
        return {trial.number: trial for trial in self.sweep.trials() if trial.finished}

    def results(self):
        return json.loads((self.sweep / "results.json").read())

    def ray_log(self):
        return (self.sweep / "ray.log").read().decode()

    def stages(self, name):
        return [place for place in (self.storage / "stages").children() if place.name.startswith(f"{name}-")]

    def manifests(self, name):
        """A manifest names the attempt that made it, so it changes if the stage is computed again."""
        files = [stage / MANIFEST for stage in self.stages(name)]
        return {file.parent.name: file.read() for file in files if file.exists()}

    def checkpoints(self, name):
        """The epoch of each stage's checkpoint."""
        epochs = {}
        for stage in self.stages(name):
            with suppress(FileNotFoundError):
                epochs[stage.name] = len(load((stage / CHECKPOINT).read()[32:])["curve/loss"])
        return epochs

    def images(self, domain="photo", split="train", root=None):
        index = build_index(DataConfig(root=root or self.data, source="photo"))
        return index.select(domain, split).files()

    def mlflow(self):
        configure_mlflow()
        return connect(default_uri(self.storage))

    def plan(self):
        return make_plan(*read_spec(str(self.spec)))


@contextmanager
def bench_in(folder, settings):
    # Ray needs a short path, and this one is the bench's alone.
    bench = Bench(folder, Path(tempfile.mkdtemp(prefix="f", dir="/tmp")), settings)
    try:
        yield bench
    finally:
        for command in bench.commands:
            command.process.kill()
            command.process.wait()
        shutil.rmtree(bench.temporary, ignore_errors=True)


def stage_of(trial, name):
    return next(key for key in trial.stages if key.startswith(f"{name}-"))


def assert_same_weights(store, key, other_store, other_key):
    ours, theirs = store.get(key), other_store.get(other_key)
    assert len(ours) > 0
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=0, atol=0)


def assert_as_if_undisturbed(bench, trials):
    """Runs the trials again in this process, from an empty storage. A key holds its inputs' digests."""
    plan, fresh = bench.plan(), StageStore(Place.parse(bench.folder / "undisturbed"))
    kit = TrialKit.of(plan, plan.task, fresh, Share(cpus=1, gpus=0))
    threads = torch.get_num_threads()
    try:
        again = [kit.run(TrialRecord(number=one.number, params=one.params, started=0)) for one in trials]
    finally:
        torch.set_num_threads(threads)
    assert again
    for trial, twin in zip(trials, again, strict=True):
        clocks = {"started", "ended"}
        assert trial.model_dump(exclude=clocks) == twin.model_dump(exclude=clocks)
        assert_same_weights(StageStore(bench.storage), stage_of(trial, "head"), fresh, stage_of(twin, "head"))


def assert_mirrored(bench, client, status="FINISHED"):
    """One run for the sweep and one for each trial, each ended as its record says."""
    parent, runs = runs_of(client, NAME)
    assert parent.info.status == status
    assert {number: (run.info.status, objective_of(run)) for number, run in runs.items()} == {
        trial.number: ({"complete": "FINISHED", "failed": "FAILED"}[trial.state], trial.objective)
        for trial in bench.sweep.trials()
    }
