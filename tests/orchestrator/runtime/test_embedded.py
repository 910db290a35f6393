"""Each test runs a driver in a process of its own, as the command line does."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow

DRIVER = """
import json, logging, os, signal, sys, time, warnings
from pathlib import Path
from orchestrator.runtime.start import connected, quiet_environment

def stop(number, frame): raise KeyboardInterrupt
def tell(value): print(json.dumps(value), flush=True)

signal.signal(signal.SIGTERM, stop)
signal.signal(signal.SIGINT, stop)
quiet_environment()
try:
    with connected(None, Path("ray.log"), trains="UNTRAINED" not in os.environ):
        import ray
        tell(os.path.dirname(os.path.dirname(ray._private.worker._global_node.get_session_dir_path())))
{body}
except KeyboardInterrupt:
    sys.exit(77)
try:
    signal.raise_signal(signal.SIGTERM)
except KeyboardInterrupt:
    tell("handler kept")
"""


@contextmanager
def driver(folder, body, before=(), **env):
    (folder / "driver.py").write_text(DRIVER.format(body=textwrap.indent(textwrap.dedent(body), " " * 8)))
    command = [*before, sys.executable, "driver.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, env=os.environ | env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def told(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def survivors(processes):
    for _ in range(300):
        alive = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        if not alive:
            break
        time.sleep(0.1)
    return alive


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_it_is_private_quiet_and_leaves_nothing(tmp_path):
    stale = tmp_path / "ray/ray_current_cluster"
    stale.parent.mkdir()
    stale.write_text("127.0.0.1:1")
    body = """
        import urllib.error, urllib.request
        from ray.dashboard.utils import get_address_for_submission_client

        gcs = ray.get_runtime_context().gcs_address

        @ray.remote
        def chat():
            print("from a worker")
            print("from its errors", file=sys.stderr)
            return os.environ["HOME"], os.environ["RAY_ADDRESS"] == gcs, os.environ["CUDA_VISIBLE_DEVICES"]
        tell(ray.get(chat.remote()))
        tell([ray.cluster_resources().get(name) for name in ("CPU", "GPU", "own")])
        warnings.warn("from a library")
        logging.getLogger("ray.tune.tune").error("from Tune")
        address = get_address_for_submission_client(gcs)
        try:
            urllib.request.urlopen(address + "/api/v0/actors")
        except urllib.error.HTTPError as error:
            tell(error.code)
        token = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
        try:
            urllib.request.urlopen(urllib.request.Request(address + "/api/jobs/", headers=token))
        except urllib.error.HTTPError as error:
            tell(error.code)
        while not all(text in Path("ray.log").read_text() for text in ("from a worker", "from its errors")):
            time.sleep(0.1)
        input()
    """
    one_cpu = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    unusable_gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1, "own": 2}', "CUDA_VISIBLE_DEVICES": "99"}
    variables = {"RAY_TMPDIR": str(tmp_path), "RAY_AUTH_MODE": "disabled", **unusable_gpu}
    with driver(tmp_path, body, one_cpu, **variables) as process:
        folder = Path(told(process))
        assert told(process) == [str(Path.home()), True, ""]
        assert told(process) == [1, None, 2]
        assert told(process) == 401
        assert told(process) == 404
        assert folder.stat().st_mode & 0o077 == 0
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        pids = {member.pid for member in family}
        listening = {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"}
        assert listening
        assert all(map(is_loopback, listening))
        assert process.communicate("\n", timeout=180) == ('"handler kept"\n', "")
    assert survivors(family) == []
    assert not folder.exists()
    log = (tmp_path / "ray.log").read_text()
    assert "from a library" in log
    assert "from Tune" in log


def test_without_train_it_starts_no_dashboard_and_no_autoscaler(tmp_path):
    body = """
        import psutil
        tell(ray.get(ray.remote(lambda: "orchestrator.runtime.new_worker" in sys.modules).remote()))
        tell([Path(word).name for child in psutil.Process().children() for word in child.cmdline()[:3]])
    """
    with driver(tmp_path, body, UNTRAINED="1") as process:
        _, is_prepared, programs = (told(process) for _ in range(3))
        assert process.wait(180) == 0
    assert is_prepared
    assert {"raylet", "dashboard.py", "monitor.py"} & set(programs) == {"raylet"}


TRAIN_JOBS = """
    import torch
    from orchestrator.runtime.capacity import Capacity
    from orchestrator.runtime.dispatch import Dispatcher
    from orchestrator.runtime.gpu_workers import GpuWorkers
    from orchestrator.runtime.placement import Placement, Share
    from orchestrator.spec.resources import ResourceSettings
    from orchestrator.stages.pipeline import Job
    from orchestrator.stages.store import StageStore
    from orchestrator.storage.place import Place
    from widin.core.stage import Stage
    from widin.training.loop import sum_over_workers

    def count(context):
        return {"gpus": sum_over_workers(context, torch.tensor([len(ray.get_gpu_ids())]))}

    store = StageStore(Place.parse("runs"))
    dispatcher = Dispatcher(Placement(Capacity.measure(), ResourceSettings()), 1, GpuWorkers(Share(1, 1), 2))
    for workers in (1, 2):  # The second needs the GPU that the first one's worker would keep.
        dispatcher.launch([Job(Stage("count", 1, count), f"count-{workers}", {}, store, 60)], workers)
        tell(store.get(f"count-{workers}")["gpus"].item())
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on PATH: run .ci/tools")
def test_it_contacts_nothing_while_it_trains_on_two_logical_gpus(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", "trace"]
    # With no network at all, a regression is seen in the trace and still reaches nobody.
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace cannot be made here")
    gpus = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 2}', "WIDIN_LOGICAL_GPUS": "1"}
    with driver(tmp_path, TRAIN_JOBS, [*alone, *trace], **gpus) as process:
        output, errors = process.communicate(timeout=400)
    assert (process.returncode, output.splitlines()[1:3]) == (0, ["1", "2"]), errors
    calls = (tmp_path / "trace").read_text()
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert "htons(53)" not in calls


def test_sigterm_while_ray_starts_reaches_the_caller_and_leaves_no_process(tmp_path):
    with driver(tmp_path, "time.sleep(600)") as process:
        while len(family := psutil.Process(process.pid).children(recursive=True)) < 4:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 77
        assert survivors(family) == []


@pytest.mark.long
def test_a_killed_trials_train_workers_are_freed_and_sigterm_ends_a_wait(tmp_path):
    body = """
        from ray.train import RunConfig, ScalingConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
        here = Path.cwd()

        def loop():
            (here / "training").touch()
            time.sleep(600)

        @ray.remote(num_cpus=0)
        class Trial:
            def fit(self):
                scaling, run = ScalingConfig(num_workers=1), RunConfig(storage_path=str(here / "train"))
                DataParallelTrainer(loop, scaling_config=scaling, run_config=run).fit()

        trial = Trial.remote()
        fitting = trial.fit.remote()
        while not (here / "training").exists():
            if ray.wait([fitting], timeout=0.2)[0]:
                ray.get(fitting)
        ray.kill(trial)
        everything = ray.remote(num_cpus=ray.cluster_resources()["CPU"])
        tell(ray.get(everything(lambda: "freed").remote(), timeout=180))
        ray.get(everything(lambda: (here / "waited for").touch() or time.sleep(600)).remote())
    """
    with driver(tmp_path, body) as process:
        folder = Path(told(process))
        assert told(process) == "freed"
        while not (tmp_path / "waited for").exists():
            assert process.poll() is None
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(120), process.stderr.read(), folder.exists()) == (77, "", False)
        assert survivors(family) == []
