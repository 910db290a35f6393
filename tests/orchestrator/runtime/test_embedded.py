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
import json, logging, os, signal, sys, threading, time, warnings
from pathlib import Path
from orchestrator.runtime.start import connected, quiet_environment

class Stop(BaseException): pass
def stop(number, frame): raise Stop
def tell(value): print(json.dumps(value), flush=True)

signal.signal(signal.SIGTERM, stop)
signal.signal(signal.SIGINT, stop)
quiet_environment()
try:
    with connected(None, Path("ray.log")):
        import ray
        tell(os.path.dirname(ray._private.worker._global_node.temp_dir))
{body}
except Stop:
    sys.exit(77)
try:
    signal.raise_signal(signal.SIGTERM)
except Stop:
    tell("handler kept")
"""
BUSY = """
    @ray.remote
    class Busy:
        def ready(self): return True
        def work(self): time.sleep(600)
    actor = Busy.remote()
    ray.get(actor.ready.remote())
    ray.util.state.list_actors(ray.get_runtime_context().gcs_address)
    work = actor.work.remote()
    threading.Timer(1, tell, ["busy"]).start()
    ray.get(work)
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

        @ray.remote
        def chat():
            print("from a worker")
            print("from its errors", file=sys.stderr)
            return os.environ["HOME"], os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"]
        tell(ray.get(chat.remote()))
        tell(ray.cluster_resources()["CPU"])
        warnings.warn("from a library")
        logging.getLogger("ray.tune.tune").error("from Tune")
        address = get_address_for_submission_client(ray.get_runtime_context().gcs_address)
        try:
            urllib.request.urlopen(address + "/api/v0/actors")
        except urllib.error.HTTPError as error:
            tell(error.code)
        while not all(text in Path("ray.log").read_text() for text in ("from a worker", "from its errors")):
            time.sleep(0.1)
        input()
    """
    one_cpu = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    with driver(tmp_path, body, one_cpu, RAY_TMPDIR=str(tmp_path), RAY_AUTH_MODE="disabled") as process:
        folder = Path(told(process))
        assert told(process) == [str(Path.home()), "0.1"]
        assert told(process) == 1
        assert told(process) == 401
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


TRAIN_JOB = """
    import ray.util.state, torch
    from orchestrator.stages.pipeline import Job
    from orchestrator.runtime.placement import Share
    from orchestrator.runtime.train import train_on_workers
    from orchestrator.storage.place import Place
    from orchestrator.stages.store import StageStore
    from widin.core.stage import Stage
    from widin.training.loop import sum_over_workers
    ray.util.state.list_actors(ray.get_runtime_context().gcs_address)
    stage = Stage("count", 1, lambda context: {"workers": sum_over_workers(context, torch.ones(1))})
    store = StageStore(Place.parse("runs"))
    train_on_workers([Job(stage, "count", {}, store, 60)], 2, Share(1, 0))
    assert store.get("count")["workers"] == 2
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on PATH: run .ci/tools")
def test_it_contacts_nothing(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", "trace"]
    # With no network at all, a regression is seen in the trace and still reaches nobody.
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace cannot be made here")
    with driver(tmp_path, TRAIN_JOB, [*alone, *trace]) as process:
        assert process.wait(300) == 0, process.stderr.read()
    calls = (tmp_path / "trace").read_text()
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert "htons(53)" not in calls


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_no_process_outlives_the_driver(tmp_path, number):
    with driver(tmp_path, "    import ray.util.state" + BUSY) as process:
        folder = Path(told(process))
        assert told(process) == "busy"
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        status = process.wait(120)
        assert survivors(family) == []
        if number == signal.SIGKILL:
            shutil.rmtree(folder, ignore_errors=True)
        else:
            assert (status, process.stderr.read(), folder.exists()) == (77, "", False)


def test_ctrl_c_while_ray_starts_leaves_no_process(tmp_path):
    with driver(tmp_path, "time.sleep(600)") as process:
        while len(family := psutil.Process(process.pid).children(recursive=True)) < 4:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 77
        assert survivors(family) == []


def test_train_workers_are_freed_when_their_trial_is_killed(tmp_path):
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
        everything = ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: "freed")
        tell(ray.get(everything.remote(), timeout=180))
    """
    with driver(tmp_path, body) as process:
        told(process)
        assert told(process) == "freed"
        assert process.communicate(timeout=180) == ('"handler kept"\n', "")
