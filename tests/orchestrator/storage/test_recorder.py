import threading
from contextlib import contextmanager

import pytest

from orchestrator.errors import StorageError
from orchestrator.storage import recorder
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord


def trial(number, state="running"):
    return TrialRecord(number=number, state=state, started=0)


def states(sweep):
    return [record.state for record in sweep.trials()]


@pytest.fixture
def sweep(tmp_path):
    return SweepFolder(Place.parse(tmp_path))


@pytest.fixture
def may_write(monkeypatch):
    """The storage hangs until this is set."""
    allowed, write = threading.Event(), SweepFolder.write_trial
    monkeypatch.setattr(SweepFolder, "write_trial", lambda *given: allowed.wait() and write(*given))
    yield allowed
    allowed.set()


@contextmanager
def recording(sweep, announce=lambda record: None):
    with leased(sweep / "lease.json") as lease, recorder.recording(sweep, lease, announce) as keep:
        yield keep


def test_the_search_goes_on_during_a_write_and_a_record_is_announced_once_stored(
    sweep, may_write, monkeypatch
):
    monkeypatch.setattr(recorder, "LONGEST_LAG_SECONDS", 1e9)
    given, announced = [trial(0), trial(1), trial(0, "complete"), trial(1, "failed"), trial(2)], []

    def announce(record):
        assert states(sweep)[record.number] == record.state or not record.finished
        announced.append(record)

    with recording(sweep, announce) as keep:
        for record in given:
            keep(record)
        assert announced == sweep.trials() == []
        may_write.set()
    assert announced == given
    assert states(sweep) == ["complete", "failed", "running"]


def test_the_search_waits_for_a_storage_that_lags(sweep, may_write, monkeypatch):
    monkeypatch.setattr(recorder, "LONGEST_LAG_SECONDS", -1)
    with recording(sweep) as keep:
        threading.Timer(0.2, may_write.set).start()
        keep(trial(0, "complete"))
        assert states(sweep) == ["complete"]


def test_an_interrupted_search_stores_what_has_finished(sweep, may_write, monkeypatch):
    monkeypatch.setattr(recorder, "SECONDS_WHEN_STOPPED", 60)

    def search():
        with recording(sweep) as keep:
            keep(trial(0, "complete"))
            threading.Timer(0.2, may_write.set).start()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search()
    assert states(sweep) == ["complete"]


@pytest.mark.parametrize("lag", [-1, 1e9])
def test_a_driver_that_lost_its_lease_writes_nothing_and_stops(sweep, monkeypatch, lag):
    monkeypatch.setattr(recorder, "LONGEST_LAG_SECONDS", lag)

    def search():
        with recording(sweep, announce=pytest.fail) as keep:
            (sweep / "lease.json").remove()
            keep(trial(0, "complete"))

    with pytest.raises(StorageError, match="lost the lease"):
        search()
    assert sweep.trials() == []
