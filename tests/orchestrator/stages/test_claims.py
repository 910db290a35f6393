# ruff: noqa: F811
"""A thread with a store of its own stands for a process: it shares nothing with others but the storage."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest
import torch

from orchestrator.stages import claims
from orchestrator.stages.pipeline import InProcess, Job, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.lease import Claim
from tests.support.s3 import counted, s3, storage  # noqa: F401
from tests.support.workshop import CPU
from widin.core.stage import Stage

HOLD = """
import sys
from orchestrator.storage.lease import Claim
from orchestrator.storage.place import Place
Claim.mine().write(Place.parse(sys.argv[1]) / "claim-1-held.json")
print("held", flush=True)
input()
"""


@pytest.fixture
def runs():
    return []


@pytest.fixture
def stage(runs):
    def compute(context):
        runs.append(time.monotonic())
        time.sleep(0.2)
        return {"x": torch.ones(1)}

    return Stage("slow", 1, compute)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(6) as pool:
        yield pool


def execute(stage, storage):
    Job(stage, stage.id({}), {}, StageStore(storage), 60).execute(CPU)


def test_of_many_that_start_together_one_computes_and_the_rest_wait_for_it(storage, stage, runs, pool):
    together = threading.Barrier(6)

    def need(_):
        together.wait()
        execute(stage, storage)
        return StageStore(storage).get(stage.id({})).file

    assert len(set(pool.map(need, range(6)))) == 1
    assert len(runs) == 1


def test_a_waiter_takes_over_when_the_holder_is_killed(storage, stage, runs, pool, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 3600)
    command = [sys.executable, "-c", HOLD, str(StageStore(storage).folder(stage.id({})))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        waiter = pool.submit(execute, stage, storage)
        wait([waiter], timeout=0.3)
        assert runs == []
        holder.kill()
        waiter.result(30)
    assert len(runs) == 1


def test_a_waiter_takes_over_when_the_holder_fails(storage, stage, runs, pool):
    def fail(context):
        waiters.append(pool.submit(execute, stage, storage))
        raise KeyError

    waiters = []
    with pytest.raises(KeyError):
        execute(replace(stage, compute=fail), storage)
    waiters[0].result(30)
    assert len(runs) == 1


@pytest.mark.parametrize("holder", ["clock behind", "clock ahead", "damaged"])
def test_a_silent_claim_from_another_machine_is_waited_out(storage, stage, runs, monkeypatch, holder):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.2)
    renewed = time.time() + (-9999 if holder == "clock behind" else 9999)
    claim = Claim.mine().model_copy(update={"machine": "far", "renewed": renewed}).model_dump_json()
    (StageStore(storage).folder(stage.id({})) / "claim-1-far.json").write(
        "{" if holder == "damaged" else claim
    )
    began = time.monotonic()
    execute(stage, storage)
    assert runs[0] - began > 0.2


def test_a_holder_that_beats_is_waited_for_past_the_expiry(storage, stage, runs, pool, monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.7)
    store = StageStore(storage)
    with claims.claimed(store, stage.id({}), workers=1):
        waiter = pool.submit(execute, stage, storage)
        wait([waiter], timeout=1.5)
        store.put(stage.id({}), {}, 0)
    waiter.result(30)
    assert runs == []


def test_a_stage_for_several_workers_is_claimed_before_they_are_asked_for(storage, stage, pool):
    store, launched = StageStore(storage), []
    pipeline = Pipeline(StageStore(storage), InProcess(CPU), 60, lambda jobs, workers: launched.append(jobs))
    with claims.claimed(store, stage.id({}), workers=2):
        waiter = pool.submit(pipeline.run, stage, 2)
        wait([waiter], timeout=0.2)
        store.put(stage.id({}), {"x": torch.tensor(7)}, 0)
    assert waiter.result(30)["x"] == 7
    assert launched == []


@pytest.mark.slow
@pytest.mark.parametrize(("brief", "most"), [(True, 4), (False, 9)])
def test_a_new_stage_takes_few_requests(counted, brief, most):
    """Three of the nine remove the claim, and nothing waits for those."""
    storage, requests = counted
    stage = Stage("quick", 1, lambda context: {"x": torch.ones(1)}, brief=brief)
    assert Pipeline(StageStore(storage), InProcess(CPU), 60).run(stage)["x"] == 1
    while len(StageStore(storage).folder(stage.id({})).files()) > 2:
        time.sleep(0.05)
    assert len([one for one in requests if "list-type" not in one or "delimiter" in one]) <= most
