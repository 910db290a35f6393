"""A stored sweep goes on with the splits that it had."""

import json
from pathlib import Path

import pytest

from orchestrator.spec.indexing import index_for, store_splits
from orchestrator.spec.plan import make_plan
from orchestrator.spec.warnings import data_warnings
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import Results
from orchestrator.sweep.identity import new_record
from tests.support.datasets import clinics

pytestmark = pytest.mark.usefixtures("own_cache")

# What the release of format 3 made of `clinics`.
RELEASED = {
    "a": "3f1688570f16192d065f024fea92bda1828b158f7109fef07c1a27aebfb7b170",
    "b": "2b2fa2a7819a6385cb0dcd759a908f76ba2bc90cb99acd96bf4e5e525a895375",
    "c": "aac036061a5b99ef803e766a1661ccec0e18b87950378ac0006656f5c6d3efb9",
}


@pytest.fixture
def plan(workshop, tmp_path):
    keys = clinics(tmp_path / "clinics")
    return workshop.plan(tmp_path, {"data": keys | {"root": str(keys["root"])}})


def stored(plan, folder, fingerprints):
    sweep = SweepFolder(Place.parse(folder))
    sweep.write_record(new_record(plan).model_copy(update={"data": fingerprints}))
    sweep.write_trial(TrialRecord(number=0, state="complete", started=0))
    return sweep


def test_a_released_sweep_keeps_its_leaking_splits_and_says_so_at_every_start(plan, tmp_path):
    sweep = stored(plan, tmp_path / "sweep", RELEASED)
    assert (plan.index.fingerprints() == RELEASED, "inflated" in str(data_warnings(plan))) == (False, False)
    for _ in range(2):
        resumed = make_plan(plan.spec, plan.document, sweep=sweep)
        assert resumed.index.fingerprints() == RELEASED
        assert "figures are inflated" in data_warnings(resumed)[0]
        store_splits(resumed.index, sweep)


def test_stored_splits_outlast_the_rule_but_not_a_change_of_seed(plan, tmp_path, monkeypatch):
    config, fingerprints = plan.spec.data, plan.index.fingerprints()
    sweep = stored(plan, tmp_path / "sweep", fingerprints)
    (sweep / "splits.parquet").write(b"cut off")
    assert index_for(config, sweep, None).fingerprints() == fingerprints
    store_splits(plan.index, sweep)
    assert index_for(config.with_values({"split_seed": 1}), sweep, None).fingerprints() != fingerprints
    monkeypatch.setattr("widin.data.splits._rank", lambda seed, name: name)
    assert index_for(config, None, None).fingerprints() != fingerprints
    assert index_for(config, sweep, None).fingerprints() == fingerprints


def test_released_results_that_noted_a_leak_warn_of_it():
    file = Path(__file__).parents[2] / "stored/format3/runs/sweeps/stored/results.json"
    content = json.loads(file.read_text())
    assert "inflated" not in str(Results.model_validate(content).warnings)
    content["notes"] += [
        "Each source is split on its own, so a patient that is in several can be trained on in one"
    ]
    assert "figures are inflated" in Results.model_validate(content).warnings[0]
