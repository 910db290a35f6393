"""A driver on a real cluster of several nodes."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
import ray

from orchestrator.runtime.capacity import Capacity, Node
from orchestrator.runtime.gpu_workers import GpuWorkers
from orchestrator.runtime.placement import Share
from orchestrator.runtime.preflight import check_nodes
from orchestrator.runtime.start import connected
from orchestrator.runtime.threads import side_by_side
from orchestrator.storage.place import Place
from tests.support.cluster import local_cluster, lose_node, submit
from tests.support.s3 import free_ports
from widin.core.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.long]

DRIVER = """
import os, sys
from pathlib import Path
from orchestrator.runtime.preflight import check_storage
from orchestrator.runtime.start import connected
from orchestrator.storage.place import Place
from widin.core.errors import InputError

try:
    with connected(None, Path(sys.argv[1])):
        import ray
        seen = ray.get(ray.remote(lambda: dict(os.environ)).remote())
        print("interval", seen["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"], end=" ")
        print("bars", seen["HF_HUB_DISABLE_PROGRESS_BARS"])
        print("home", seen["HOME"], "gpus", ray.cluster_resources()["GPU"])
        print("token in runtime_env", seen["RAY_AUTH_TOKEN"] in str(ray.get_runtime_context().runtime_env))
        check_storage(Place.parse("runs"))
except InputError as error:
    print(error)
    sys.exit(2)
"""


@pytest.fixture(scope="module")
def cluster():
    with local_cluster([(1, 0), (2, 2)], {"RAY_health_check_period_ms": "1000"}) as running:
        yield running


def test_a_job_joins_its_cluster_and_may_not_store_in_its_own_folder(cluster, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/driver.py").write_text(DRIVER)
    own_setting = json.dumps({"env_vars": {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.7"}})
    options = ["--working-dir", tmp_path / "job", "--runtime-env-json", own_setting]
    output = submit(cluster, "python", "driver.py", tmp_path / "ray.log", options=options).stdout
    assert "interval 0.7 bars 1" in output
    assert f"home {os.environ['HOME']} gpus 2" in output
    assert "token in runtime_env False" in output
    assert "inside the Ray job's temporary folder" in output


@pytest.mark.parametrize("token", ["wrong", None])
def test_a_driver_without_the_token_is_told_so(cluster, tmp_path, token):
    env = cluster.env | {"RAY_ADDRESS": cluster.address, "RAY_AUTH_TOKEN": token, "HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", DRIVER, tmp_path / "ray.log"],
        env={name: value for name, value in env.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (2, "")
    assert "RAY_AUTH_TOKEN" in result.stdout


def test_an_address_that_is_no_head_is_refused(cluster, tmp_path):
    mistakes = {
        f"127.0.0.1:{free_ports(1)[0]}": "Cannot reach Ray",
        "127.0.0.1": "HOST:PORT",
        "127.0.0.1:port": "HOST:PORT",
        cluster.dashboard: "ray job submit",
        cluster.dashboard.removeprefix("http://"): "web server.*usually 6379",
    }
    for address, advice in mistakes.items():
        with pytest.raises(InputError, match=advice), connected(address, tmp_path / "ray.log"):
            pass


def test_capacity_is_that_of_the_live_nodes_and_the_stated_groups(cluster, tmp_path, monkeypatch):
    with connected(cluster.address, tmp_path / "ray.log"):
        assert sorted(Capacity.measure().nodes, key=str) == [Node(1, 0), Node(2, 2)]
        monkeypatch.setenv("WIDIN_NODE_GROUPS", "3 x 2 CPU 2 GPU")
        assert Capacity.measure().gpus == 6


def test_every_node_that_lacks_the_data_or_the_storage_is_named(cluster, tmp_path, monkeypatch):
    (tmp_path / "image.png").touch()
    with connected(cluster.address, tmp_path / "ray.log"):
        check_nodes(Place.parse(tmp_path / "runs"), [tmp_path / "image.png"])
        assert list((tmp_path / "runs").iterdir()) == []

        # Like a disk that is not shared, this path leads somewhere else in every other process.
        monkeypatch.chdir(tmp_path)
        with pytest.raises(InputError) as caught:
            check_nodes(Place("/proc/self/cwd/unshared"), [tmp_path / "image.png", tmp_path / "absent.png"])
    for node in cluster.nodes:
        assert f"{node[:8]}) does not see what the driver wrote" in str(caught.value)
        assert f"{node[:8]}) cannot read 1 of the 2 files tried, such as {tmp_path}/absent" in str(
            caught.value
        )
    assert str(caught.value).count("Mount the data") == 1


def test_a_gpu_keeps_one_worker_and_work_outlives_its_worker_and_its_node(cluster, tmp_path, monkeypatch):
    def where(device=None):
        return os.getpid(), ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"]

    def meeting(name, count):
        """It ends once `count` workers have been in it."""

        def work(device):
            (tmp_path / f"{name}-{os.getpid()}").touch()
            while len(list(tmp_path.glob(f"{name}-*"))) < count:
                time.sleep(0.05)
            return where()

        return work

    with connected(cluster.address, tmp_path / "ray.log"), closing(GpuWorkers(Share(1, 1), 3)) as workers:
        # Three may be started, but the third's node is not there yet, and no work waits for it.
        first = workers.run([meeting("first", 2)] * 3)
        later = side_by_side(lambda _: workers.run([where])[0], range(60))
        assert sorted(gpu for _, _, gpu in {*first, *later}) == ["0", "1"]
        assert ray.get(ray.remote(where).remote())[2] == ""

        doomed = cluster.add_node(
            cpus=1, gpus=1, env={"WIDIN_LOGICAL_GPUS": "0", "CUDA_VISIBLE_DEVICES": "99"}
        )
        with pytest.raises(
            InputError, match=r"(?s)GPU that cannot be used: torch .*gpus_per_worker=0"
        ) as caught:
            check_nodes(Place.parse(tmp_path / "runs"), [], gpus=True)
        assert [node for node in cluster.nodes if node[:8] in str(caught.value)] == [doomed]
        assert check_nodes(Place.parse(tmp_path / "runs"), [], gpus=False) == set()

        def stuck_on_the_doomed_node(device):
            if (place := meeting("third", 3)(device))[1] == doomed:
                (tmp_path / "stuck").touch()
                time.sleep(600)
            return place

        def kill_it():
            while not (tmp_path / "stuck").exists():
                time.sleep(0.05)
            lose_node(cluster, doomed)

        (killer := threading.Thread(target=kill_it, daemon=True)).start()
        assert set(workers.run([stuck_on_the_doomed_node] * 3)) == set(first)
        killer.join()
        assert Capacity.measure().gpus == 2

        monkeypatch.setattr("orchestrator.runtime.gpu_workers.RETRIES", 0)
        with pytest.raises(ray.exceptions.ActorDiedError):
            workers.run([lambda device: os._exit(1)])
        with pytest.raises(ZeroDivisionError):
            workers.run([lambda device: 1 / 0])
