# ruff: noqa: F811
"""A finished sweep is extended. Wherever that stops, its outputs are the old ones or the new ones."""

import shutil
import threading
from itertools import count

import pytest

import orchestrator
import widin
from orchestrator.storage.place import Place
from tests.support.s3 import storage  # noqa: F401
from widin.model.description import read_description

pytestmark = pytest.mark.slow

OUTPUTS = ("results.json", "predictions.parquet", "exhibits.json", "best.yaml", "report.html", "tables/")


@pytest.fixture
def sweep(command, workshop, tmp_path):
    """Its first trial is too short to learn, so a later one wins."""
    spec = {
        "data": {"root": str(workshop.data), "source": "photo"},
        "encoders": {"image": workshop.clip},
        "method": "mlp",
        "head": {"epochs": 3, "lr": 1e-3},
        "search": {"space": {"head.lr": {"choice": [1e-3, 3e-2]}}, "concurrency": 1},
        "compare": {"baselines": [], "seeds": 1},
        "resources": {"cpus_per_worker": 1},
    }

    def run(storage, name="tiny", tracking_uri="none", **options):
        return orchestrator.run_sweep(
            spec | {"name": name}, storage=str(storage), tracking_uri=tracking_uri, **options
        )

    return run


def outputs_in(folder):
    files = Place.parse(folder).files()
    return {
        name: (folder / name).read_bytes()
        for name in files
        if name.startswith((*OUTPUTS, "model/model.json"))
    }


def test_a_stop_at_any_write_leaves_the_old_outputs_or_the_new(sweep, storage, tmp_path, monkeypatch):
    home, numbers, turn = storage / "sweeps/tiny", count(), threading.RLock()
    sweep(storage, trials=1)
    stops = []

    def keep_what_a_kill_would_leave():
        stops.append(tmp_path / f"stop-{next(numbers)}")
        for name in home.files():
            if not name.rpartition("/")[2].startswith(".") and name not in ("lease.json", "ray.log"):
                (stops[-1] / name).parent.mkdir(parents=True, exist_ok=True)
                (stops[-1] / name).write_bytes((home / name).read())

    def watched(change):
        def and_look(place, *arguments, **options):
            if not place.path.startswith(home.path) or place.name == "lease.json":
                return change(place, *arguments, **options)
            with turn:
                change(place, *arguments, **options)
                return keep_what_a_kill_would_leave()

        return and_look

    keep_what_a_kill_would_leave()
    for verb in ("write", "share", "remove"):
        monkeypatch.setattr(Place, verb, watched(getattr(Place, verb)))
    sweep(storage, trials=2)
    monkeypatch.undo()

    old, new = outputs_in(stops[0]), outputs_in(stops[-1])
    assert read_description(stops[0] / "model").parts != read_description(stops[-1] / "model").parts
    found = []
    for stop in stops:
        read_description(stop / "model")  # It checks every file.
        assert all(content in (old.get(name), new.get(name)) for name, content in outputs_in(stop).items())
        assert old.keys() & new.keys() <= outputs_in(stop).keys()
        orchestrator.open_sweep(stop)
        found.append([old, new].index(outputs_in(stop)))
    assert (found == sorted(found), found.count(0) > 10, found.count(1) > 10) == (True, True, True)
    assert {*(home / "model").files()} == {*read_description(stops[-1] / "model").files, "model.json"}


def test_sweeps_share_a_tower_and_a_copy_of_a_model_works_alone(sweep, workshop, tmp_path):
    for name in ("first", "second"):
        sweep(tmp_path / "runs", name, tracking_uri=None, trials=1)
    towers = [*(tmp_path / "runs").rglob("tower.safetensors")]
    assert len(towers) > 2
    assert len({tower.stat().st_ino for tower in towers}) == 1
    shutil.copytree(tmp_path / "runs/sweeps/second/model", tmp_path / "copy")
    shutil.rmtree(tmp_path / "runs")
    opened = widin.load(tmp_path / "copy").opened
    assert len(opened.seen) == len(workshop.index.of_sources("train", "val"))
