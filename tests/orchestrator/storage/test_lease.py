# ruff: noqa: F811
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from orchestrator.errors import StorageError
from orchestrator.storage import lease
from orchestrator.storage.lease import Claim, holder, leased
from orchestrator.storage.place import Place
from tests.support.s3 import s3, storage  # noqa: F401
from widin.core.errors import InputError

HOLD = """
import sys
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
with leased(Place.parse(sys.argv[1]) / "lease.json"):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def place(storage):
    return storage / "lease.json"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)


def claim(**changes):
    return Claim.mine().model_copy(update=changes)


def remote(**changes):
    return claim(host="far", machine="far", **changes)


def test_a_lease_is_held_and_then_free(place):
    assert holder(place) is None
    with leased(place) as held:
        held.check()
        assert f"process {os.getpid()}" in holder(place)
    assert not place.exists()


def test_an_error_releases_it(place):
    with pytest.raises(KeyError), leased(place):
        raise KeyError
    assert not place.exists()


def test_a_second_driver_is_refused_until_the_first_is_killed(storage, place, caplog):
    command = [sys.executable, "-c", HOLD, str(storage)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match=f"process {first.pid} on"), leased(place):
            pass
        first.kill()
        while psutil.Process(first.pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert holder(place) is None
        with leased(place) as held:
            held.check()
    assert "Waiting" not in caplog.text


def test_a_reused_pid_does_not_block(place):
    claim(born=-100).write(place)
    with leased(place) as held:
        held.check()


@pytest.mark.parametrize("content", [b"", b'{"id": "ab', b"\xff\x00", b"[]"])
def test_a_damaged_file_does_not_block(storage, place, content):
    place.write(content)
    assert holder(place) is None
    with leased(place) as held:
        held.check()
        assert list(storage.files()) == ["lease.json"]


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
def test_a_silent_holder_elsewhere_is_waited_out(place, quick, skew, caplog):
    remote(renewed=time.time() + skew).write(place)
    with leased(place) as held:
        held.check()
    assert "Waiting" in caplog.text


@pytest.mark.parametrize("skew", [-3600, 0])
def test_a_beating_holder_elsewhere_is_respected_whatever_its_clock(place, monkeypatch, skew):
    remote(renewed=time.time() + skew).write(place)
    monkeypatch.setattr(lease.time, "sleep", lambda _: remote(renewed=time.time() + skew).write(place))
    with pytest.raises(InputError, match="on far"), leased(place):
        pass


def test_a_holder_elsewhere_is_live_while_its_claim_is_fresh(place):
    remote().write(place)
    assert "on far" in holder(place)
    remote(renewed=time.time() - 3600).write(place)
    assert holder(place) is None


def test_the_holder_renews_its_claim(place, quick):
    with leased(place):
        first = Claim.read(place)
        for _ in range(3000):
            if (now := Claim.read(place)) != first:
                break
            time.sleep(0.01)
        assert now.id == first.id
        assert now.renewed > first.renewed


def test_a_lost_lease_is_noticed_and_left_to_its_new_holder(place):
    with leased(place) as held:
        remote().write(place)
        with pytest.raises(StorageError, match=r"now held by .* on far"):
            held.check()
    assert "on far" in holder(place)


def test_a_removed_lease_is_lost(place):
    with leased(place) as held:
        place.remove()
        with pytest.raises(StorageError, match="removed"):
            held.check()


def test_a_starter_that_died_while_taking_over_does_not_block(tmp_path, monkeypatch):
    place = Place.parse(tmp_path) / "lease.json"
    claim(born=-100).write(place)
    dead = place.read()
    with monkeypatch.context() as patch:
        patch.setattr(Place, "remove", lambda self: None)
        lease._seize(place, claim(born=-200))
    place.write(dead)
    assert len(list(tmp_path.iterdir())) == 2
    with leased(place) as held:
        held.check()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "left_behind", [None, b"", claim(born=-100).model_dump_json()], ids=["no", "cut", "dead"]
)
def test_of_racing_starters_exactly_one_wins(tmp_path, left_behind):
    starters = 6
    together = threading.Barrier(starters, timeout=60)

    def start(place):
        together.wait()
        with suppress(InputError), leased(place):
            together.wait()
            return True
        together.wait()
        return False

    with ThreadPoolExecutor(starters) as pool:
        for race in range(30):
            place = Place.parse(tmp_path) / f"{race}/lease.json"
            if left_behind is not None:
                place.write(left_behind)
            assert sum(pool.map(start, [place] * starters)) == 1
