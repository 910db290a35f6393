"""Sweeps on two nodes behind a token, with an S3 server and an MLflow server."""

import csv
import secrets
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.util.state import list_actors, list_tasks

from orchestrator.runtime.overrides import environment
from orchestrator.runtime.preflight import check_nodes, check_storage
from orchestrator.runtime.start import connected
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from tests.faults.bench import (
    FAIR_SHARE,
    NAME,
    RATES,
    TWINS,
    UNTRACKED,
    assert_as_if_undisturbed,
    assert_mirrored,
    assert_same_weights,
    stage_of,
)
from tests.faults.processes import Gate, assert_all_end, descendants
from tests.support.cluster import local_cluster, lose_node
from tests.support.mlflow_runs import runs_of
from tests.support.mlflow_server import MlflowServer
from tests.support.s3 import s3_server
from widin.core.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.long]

SECRETS = ("RAY_AUTH_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("nodes")
    env = {
        **FAIR_SHARE,
        "MLFLOW_TRACKING_USERNAME": "widin",
        "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(16),
        "RAY_JOB_STOP_WAIT_TIME_S": "120",  # Ray's own 3 s would make this a test of the machine's speed.
        "RAY_health_check_period_ms": "1000",
        "RAY_num_workers_soft_limit": "1",  # Keeps each node's idle worker, with its imports.
        "XDG_CACHE_HOME": str(home),
        "XDG_STATE_HOME": str(home),
    }
    with s3_server() as s3, local_cluster([(1, 0), (1, 0)], env) as cluster:
        cluster.s3, cluster.home = s3, home
        yield cluster


class Checkpoints:
    """Watches the epochs of the heads' checkpoints. A stage that started again would set its own back."""

    def __init__(self, bench):
        self._bench, self.seen = bench, defaultdict(list)

    def look(self):
        epochs = self._bench.checkpoints("head")
        for key, epoch in epochs.items():
            self.seen[key].append(epoch)
        return epochs

    def until(self, command, condition):
        command.until(lambda: condition(self.look()), pause=0.2)

    def assert_never_set_back(self):
        for epochs in self.seen.values():
            assert epochs == sorted(epochs)


@pytest.fixture(scope="module")
def job(new_bench, cluster):
    """Twin trials, each on two Train workers. The first meets every fault, and the second none."""
    own_term = {"loss.terms.short": {"function": "terms.py:short", "weight": 0.01}}
    bench = new_bench({"head.workers": 2, "head.epochs": 240, "search.space": TWINS, **own_term})
    (bench.folder / "terms.py").write_text(
        "def short(batch): return (batch.invariant - batch.x).square().sum(1)"
    )
    bench.storage = Place.parse(cluster.s3.uri())
    job = SimpleNamespace(
        bench=bench, checkpoints=Checkpoints(bench), mlflow=MlflowServer(bench.folder / "mlflow")
    )

    def submit(name):
        sweep = bench.sweep_command("--tracking-uri", job.mlflow.uri)
        return bench.start("ray", "job", "submit", "--submission-id", name, "--", *sweep, env=cluster.env)

    def trains_further(command):
        reached = max(job.checkpoints.look().values(), default=0)
        job.checkpoints.until(command, lambda epochs: max(epochs.values(), default=0) >= reached + 15)

    with job.mlflow:
        first = submit("first")
        trains_further(first)
        titles = ("RayTrainWorker", "TrainController", "ResourceTrainable", "bin/widin-orch sweep")
        busy = [descendants(title) for title in titles]
        assert all(busy)
        # With a worker frozen, the stage cannot finish while `ray job stop` is starting.
        busy[0][0].suspend()
        stopping = bench.start("ray", "job", "stop", "first", env=cluster.env)
        first.until(lambda: bench.sweep.record().state == "interrupted")
        busy[0][0].resume()
        stopping.ends_with(0)
        job.stopped = first.ends_with(0)
        assert_all_end([process for some in busy for process in some])

        second = submit("second")
        trains_further(second)
        job.mlflow.freeze()
        descendants("RayTrainWorker")[0].kill()
        job.checkpoints.until(second, lambda _: bench.finished())
        job.mlflow.thaw()
        job.output = second.ends_with(0)
        yield job


def test_ray_job_stop_ends_the_sweep_and_its_workers(job):
    assert "Stopped. The same command goes on from here." in job.stopped
    assert "Job 'first' was stopped" in job.stopped
    assert "Job 'second' succeeded" in job.output


def test_a_trial_outlives_a_train_worker_and_ends_with_undisturbed_weights(job, cluster):
    hurt, undisturbed = (stage_of(trial, "head") for trial in job.bench.sweep.trials())
    log = next(cluster.home.rglob(f"{NAME}.log")).read_text()
    assert f"The workers of {hurt} failed" in log
    assert log.count(f"{hurt} goes on from its checkpoint") == 2
    assert undisturbed != hurt
    assert undisturbed not in log
    job.checkpoints.assert_never_set_back()
    assert_same_weights(StageStore(job.bench.storage), hurt, StageStore(job.bench.storage), undisturbed)


def test_a_plugin_that_no_node_can_import_reaches_the_trials_and_their_train_workers(job):
    assert [trial.curves["head/term_short"][-1][0] for trial in job.bench.sweep.trials()] == [240, 240]


def test_mlflow_catches_up_with_a_trial_that_finished_while_it_hung(job):
    client = job.mlflow.client()
    assert "MLflow is behind" not in job.output
    assert_mirrored(job.bench, client)
    artifacts = {one.path for one in client.list_artifacts(runs_of(client, NAME)[0].info.run_id)}
    assert {"spec.yaml", "results.json", "best.yaml", "report.html"} <= artifacts
    (model,) = client.search_logged_models([runs_of(client, NAME)[0].info.experiment_id])
    assert "MLmodel" in {file.path for file in client.list_logged_model_artifacts(model.model_id)}


def test_status_and_predict_read_the_sweep_from_s3(job):
    bench = job.bench
    status = bench.start("widin-orch", "status", bench.sweep.place)
    predict = bench.start(
        "widin-orch",
        "predict",
        bench.sweep / "model",
        bench.data / "sketch",
        "--output",
        bench.folder / "found.csv",
    )
    assert f"{NAME}: complete" in status.ends_with(0)
    assert "2 of 2 finished" in status.output
    predict.ends_with(0)
    rows = list(csv.DictReader((bench.folder / "found.csv").read_text().splitlines()))
    right = [row["label"] == row["path"].split("/")[-2] for row in rows]
    assert len(right) == 18
    assert 100 * sum(right) / 18 == pytest.approx(
        bench.results()["saved_model"]["domains"]["sketch"], abs=0.01
    )


def test_no_secret_is_in_the_storage_in_mlflow_or_in_a_log(job, cluster):
    storage = job.bench.storage
    written = {name: (storage / name).read() for name in storage.files()}
    for folder in (
        job.bench.folder,
        cluster.home,
        *Path(cluster.env["RAY_TMPDIR"]).glob("ray/session_2*/logs"),
    ):
        written |= {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert {f"sweeps/{NAME}/sweep.json", str(job.mlflow.folder / "server.db")} <= written.keys()
    assert any("runtime_env_agent" in file for file in written)
    for name in SECRETS:
        assert [file for file, content in written.items() if cluster.env[name].encode() in content] == []


def frozen_trials(driver):
    """Each node's Tune actor, the head's first. Each is suspended as soon as it appears."""
    raylets, actors = sorted(descendants("raylet/raylet"), key=lambda raylet: raylet.create_time()), {}

    def all_frozen():
        for raylet in raylets:
            for actor in descendants("ray::ResourceTrainable", raylet.pid):
                actor.suspend()
                actors[raylet] = actor
        return len(actors) == len(raylets)

    driver.until(all_frozen, pause=0.02)
    return [actors[raylet] for raylet in raylets]


@pytest.fixture(scope="module")
def node_lost(new_bench, cluster):
    bench = new_bench({"head.epochs": 250, "search": {"trials": 3, "space": RATES}})
    story = SimpleNamespace(bench=bench, checkpoints=Checkpoints(bench))
    images = bench.images()
    driver = bench.start_sweep("--address", cluster.address, env=cluster.env)
    driver.until_said("Data:")
    gates = [Gate(images[0]), Gate(images[-1])]
    driver.until(lambda: all([gate.reached() for gate in gates]))  # noqa: C419
    story.embedding_under = {(one.ppid(), one.parent().name()) for one in descendants("ray::embed")}
    for gate in gates:
        gate.open()

    spared, doomed = frozen_trials(driver)
    before = story.checkpoints.look()

    def doomed_is_in_mid_stage():
        """It runs in short turns, so it cannot finish while this process is kept waiting."""
        doomed.resume()
        time.sleep(0.05)
        doomed.suspend()
        epochs = story.checkpoints.look()
        return any(before.get(key, 0) + 10 < epoch < 200 for key, epoch in epochs.items())

    driver.until(doomed_is_in_mid_stage, pause=0)
    cluster.kill_node()
    try:
        driver.until_said("1 node(s) left the cluster")
        spared.resume()
        story.checkpoints.until(driver, lambda _: "Comparison:" in driver.output)
        story.output = driver.ends_with(0)
    finally:
        cluster.add_node()
    return story


def test_shards_are_embedded_on_both_nodes_at_once(node_lost):
    assert [name for _, name in node_lost.embedding_under] == ["raylet", "raylet"]


def test_a_trial_outlives_its_node_and_ends_with_undisturbed_weights(node_lost):
    bench, log = node_lost.bench, node_lost.bench.ray_log()
    trials = bench.sweep.trials()
    moved = [trial for trial in trials if f"{stage_of(trial, 'head')} goes on from its checkpoint" in log]
    assert [trial.state for trial in trials] == ["complete"] * 3
    assert len(moved) == 1
    node_lost.checkpoints.assert_never_set_back()
    assert_as_if_undisturbed(bench, moved)
    assert_mirrored(bench, bench.mlflow())
    assert "1 node(s) left the cluster, which now has 1 x 1 CPU 0 GPU." in node_lost.output


def test_only_the_node_with_a_wrong_key_is_named(cluster, tmp_path):
    storage = Place.parse(cluster.s3.uri("preflight"))
    locked_out = cluster.add_node(env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    try:
        with connected(cluster.address, tmp_path / "log"), pytest.raises(InputError) as caught:
            check_nodes(storage, [])
    finally:
        lose_node(cluster, locked_out)
    assert f"{locked_out[:8]}) cannot use the storage" in str(caught.value)
    assert not any(node[:8] in str(caught.value) for node in cluster.nodes)
    assert storage.files() == {}
    with environment(AWS_SECRET_ACCESS_KEY="wrong"), pytest.raises(InputError, match="cannot be written"):
        check_storage(Place.parse(cluster.s3.uri("other")))


@pytest.fixture(scope="module")
def on_a_gpu(new_bench, cluster):
    """A sweep on one logical GPU, whose comparison has dozens of stages."""
    compare = {"baselines": ["zero_shot", "linear_probe"], "seeds": 3}
    bench = new_bench({"search": {"trials": 4, "space": RATES}, "compare": compare, "resources": {}})
    node = cluster.add_node(cpus=2, gpus=1)
    try:
        output = bench.start_sweep("--address", cluster.address, *UNTRACKED, env=cluster.env).ends_with(0)
    finally:
        lose_node(cluster, node)
    actors = list_actors(cluster.dashboard, [("node_id", "=", node)], detail=True)
    tasks = list_tasks(cluster.dashboard, [("node_id", "=", node), ("type", "=", "NORMAL_TASK")], detail=True)
    return SimpleNamespace(bench=bench, output=output, actors=actors, tasks=tasks)


def test_a_gpu_gets_one_process_before_the_search_and_one_after_it(on_a_gpu):
    def on_gpu(held):
        return sum(amount for name, amount in held.required_resources.items() if name.startswith("GPU"))

    shares = defaultdict(list)
    for actor in filter(on_gpu, on_a_gpu.actors):
        shares[actor.class_name].append(actor.required_resources)
    assert shares.pop("GpuWorker") == [{"CPU": 2, "GPU": 1}] * 2
    assert [len(trial_actors) for trial_actors in shares.values()] in ([1], [2])
    assert on_a_gpu.tasks
    assert not any(map(on_gpu, on_a_gpu.tasks))
    assert "Device: CPU, because WIDIN_LOGICAL_GPUS=1" in on_a_gpu.output
    assert [trial.state for trial in on_a_gpu.bench.sweep.trials()] == ["complete"] * 4


def test_a_node_that_joins_late_without_the_model_stops_the_sweep_and_fails_no_trial(on_a_gpu, cluster):
    bench, awaited = on_a_gpu.bench, {"WIDIN_NODE_GROUPS": "1 x 2 CPU 1 GPU"}
    options = ["--address", cluster.address, "--trials", "5", *UNTRACKED]
    driver = bench.start_sweep(*options, env=cluster.env | awaited)
    driver.until_said("Search:")
    (bench.folder / "clip").rename(bench.folder / "elsewhere")
    node = cluster.add_node(cpus=2, gpus=1)
    try:
        output = driver.ends_with(1)
    finally:
        cluster.kill_node(node)
    assert f"{node[:8]}) cannot read" in output
    assert f"such as {bench.folder}/clip/" in output
    assert [trial.state for trial in bench.sweep.trials()] == ["complete"] * 4 + ["running"]
