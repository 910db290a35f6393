"""One sweep's hard life: its driver is stopped and killed, and then its spec, data and disk let it down."""

import copy
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from orchestrator.stages.store import CHECKPOINT, MANIFEST, Journal, StageStore
from orchestrator.storage.place import Place
from tests.faults.bench import RATES, UNTRACKED, assert_as_if_undisturbed, assert_mirrored, stage_of
from tests.faults.processes import Gate
from tests.support.datasets import picture

pytestmark = pytest.mark.slow

SECONDS_AFTER = {"starting": 3, "embedding": 5, "searching": 0.4, "comparing": 1, "reporting": 0.3}
"""A kill comes at a seeded time within this long of the phase's start."""
UNUSABLE_GPU = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}


def search_of(trials):
    return {"search.trials": trials, "search.concurrency": 2, "search.space": RATES, "projector.epochs": 12}


def start_until(bench, phase, *options):
    def written(name):
        with suppress(FileNotFoundError):
            return (bench.sweep / name).local.stat().st_mtime_ns

    lease, results, finished = written("lease.json"), written("results.json"), len(bench.finished())
    driver = bench.start_sweep(*options)
    begun = {
        "starting": lambda: written("lease.json") not in (None, lease),
        "embedding": lambda: "Cluster:" in driver.output,
        "searching": lambda: len(bench.finished()) > finished or "Comparison:" in driver.output,
        "comparing": lambda: "Comparison:" in driver.output,
        "reporting": lambda: written("results.json") not in (None, results),
    }
    driver.until(begun[phase])
    return driver


def kill_in_each(bench, phases):
    """Gives the finished trials after each kill."""
    moments, seen = random.Random(0), []
    for phase in phases:
        driver = start_until(bench, phase)
        time.sleep(moments.uniform(0, SECONDS_AFTER[phase]))
        driver.stop(signal.SIGKILL, -signal.SIGKILL)
        seen.append(bench.finished())
    return seen


def assert_nothing_lost(bench, seen, total):
    trials = bench.finished()
    assert [(trial["number"], trial["state"]) for trial in bench.results()["trials"]] == [
        (number, "complete") for number in range(total)
    ]
    assert len({str(trial.params) for trial in trials.values()}) == total
    assert any(0 < len(earlier) < total for earlier in seen)
    for earlier in seen:  # A trial that ran again would have other times.
        assert earlier == {number: trials[number] for number in earlier}
    assert_as_if_undisturbed(bench, list(trials.values()))
    assert_mirrored(bench, bench.mlflow())
    assert [*bench.temporary.glob("widin-*"), *bench.temporary.glob("widin-*/*")] == []
    assert not (bench.sweep / "lease.json").exists()


@pytest.fixture(scope="module")
def life(new_bench):
    bench = new_bench(search_of(12))
    life = SimpleNamespace(bench=bench)

    image = bench.images()[-1]
    driver = bench.start_sweep(
        *UNTRACKED, "--set", "resources.gpus_per_worker=null", env=os.environ | UNUSABLE_GPU
    )
    driver.until_said("Data:")
    gate = Gate(image)
    driver.until(lambda: gate.reached() and len(bench.manifests("embed")) >= 2)
    gate_closed = driver.stop(signal.SIGTERM, 128 + signal.SIGTERM)
    gate.open()
    life.terminated = gate_closed, bench.sweep.record().state
    life.shards = bench.manifests("embed")
    life.seen = kill_in_each(bench, ["starting", "embedding"])

    driver = start_until(bench, "searching", *UNTRACKED, "--set", "search.concurrency=1")
    life.interrupted = (
        driver.stop(signal.SIGINT, 128 + signal.SIGINT, whole_group=True),
        bench.sweep.record().state,
    )
    life.seen += [bench.finished(), *kill_in_each(bench, ["searching", "comparing", "reporting"])]
    life.last_output = bench.start_sweep().ends_with(0)
    return life


def test_sigterm_and_ctrl_c_stop_the_sweep_and_leave_no_process(life):
    for output, state in (life.terminated, life.interrupted):
        assert output.endswith("Stopped. The same command goes on from here.\n")
        assert state == "interrupted"


def test_a_gpu_that_torch_cannot_use_is_left_alone_and_the_cause_is_given(life):
    output, _ = life.terminated
    assert " CPU 0 GPU\nDevice: CPU, because this machine's GPU cannot be used: torch " in output


def test_embedding_resumes_by_shard(life):
    shards = life.bench.manifests("embed")
    assert 2 <= len(life.shards) < len(shards)
    assert life.shards.items() <= shards.items()


def test_a_kill_in_each_phase_loses_and_repeats_nothing(life):
    assert_nothing_lost(life.bench, life.seen, 12)
    assert "12 of 12 trial(s) are finished already" in life.last_output


def contents(bench):
    return {name: (bench.sweep / name).read() for name in bench.sweep.place.files() if name != "ray.log"}


def test_another_spec_or_other_data_is_refused_with_the_difference(life, tmp_path):
    before, data = contents(life.bench), shutil.copytree(life.bench.data, tmp_path / "data")
    picture("cat", "sketch", 99).save(data / "sketch/cat/0.png")
    output = life.bench.start_sweep("--set", "head.epochs=4", "--set", f"data.root={data}").ends_with(2)
    assert "head.epochs: 3 -> 4" in output
    assert "the images or labels of sketch: changed" in output
    assert contents(life.bench) == before


def test_more_gpus_than_exist_are_refused_before_any_work(life):
    before = contents(life.bench)
    output = life.bench.start_sweep("--set", "resources.gpus_per_worker=64").ends_with(2)
    assert "resources.gpus_per_worker" in output
    assert "room for 0 of the 1 worker(s) asked for, at 1 CPU 64 GPU each" in output
    assert contents(life.bench) == before


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def copy_of(bench, folder):
    other = copy.copy(bench)
    other.storage = Place.parse(shutil.copytree(bench.storage.local, folder / "runs"))
    return other


@pytest.mark.long
def test_a_full_disk_is_a_clear_error_and_fails_no_trial(life, small_disk):
    bench = copy_of(life.bench, small_disk)
    driver = bench.start_sweep("--trials", "100", "--set", "search.concurrency=1")
    driver.until(lambda: len(bench.finished()) > 12)
    with (small_disk / "filler").open("wb", buffering=0) as filler:
        while driver.process.poll() is None:
            with suppress(OSError):
                while True:
                    filler.write(bytes(2**20))
            time.sleep(0.02)
    last_line = driver.ends_with(1).splitlines()[-1]
    assert last_line.startswith(f"Failed: Cannot write {bench.storage}/")
    assert last_line.endswith("No space left on device")
    assert_as_if_undisturbed(bench, list(bench.finished().values()))


def truncate(place):
    content = place.read()
    place.local.write_bytes(content[: len(content) // 2])


def test_truncated_files_are_made_again_as_the_sweep_is_extended_on_other_resources(life, tmp_path):
    bench = copy_of(life.bench, tmp_path)
    before, store = bench.finished(), StageStore(bench.storage)
    shard, word, head = (stage_of(before[0], name) for name in ("embed", "word", "head"))
    (journal := Journal(store.folder(word), 0)).offer(lambda: store.get(word))
    journal.wait()
    (store.folder(word) / MANIFEST).remove()
    for file in (
        bench.sweep / "trials/00000.json",
        bench.sweep / "results.json",
        store.get(shard).file,
        store.folder(word) / CHECKPOINT,
        store.folder(head) / MANIFEST,
    ):
        truncate(file)

    output = bench.start_sweep(
        "--trials", "13", "--set", "search.concurrency=1", "--set", "resources.checkpoint_seconds=9"
    ).ends_with(0)

    trials = bench.finished()
    assert "00000.json is damaged" in output
    assert "is damaged, and will be computed again" in output
    assert f"The checkpoint of {word} is damaged" in bench.ray_log()
    assert [number for number in range(13) if trials[number] != before.get(number)] == [0, 12]
    assert len(bench.results()["trials"]) == 13
    assert_as_if_undisturbed(bench, [trials[0], trials[12]])
    assert_mirrored(bench, bench.mlflow())
