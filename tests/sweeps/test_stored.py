"""What an earlier release stored must open whole. Never make these files again: add a folder beside them."""

import json
import re
import shutil
from pathlib import Path

import pytest

import orchestrator
import widin
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.stages.per_picture import PictureStage
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import Audit, Results
from tests.support.datasets import picture
from widin.core.graph import Computation
from widin.model.towers import EMBED

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["format1", "format1-listings", "format2"])
def project(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "project")


def sweep_in(project):
    return SweepFolder.open(str(project / "runs/sweeps/stored"))


def test_every_record_and_stage_opens(project):
    sweep, store = sweep_in(project), StageStore(Place.parse(project / "runs"))
    trials = sweep.trials()
    assert [trial.state for trial in trials] == ["complete"] * 3
    assert Results.read(sweep / "results.json").best_trial == Audit.read(sweep / "audit.json").chosen
    stages = {*sweep.record().stages, *(key for trial in trials for key in trial.stages)}
    assert {"embed", "word", "head"} <= {key.split("-")[0] for key in stages}
    assert all(store.get(key) for key in stages)


def test_stored_listings_find_the_images_of_another_set(project, own_cache):
    plan = make_plan(*read_spec(str(project / "stored.yaml"), ["encoders.framing=crop"]))
    tower = Computation(None)(plan.ensembles[0].labs[0].tower)
    stage = PictureStage(StageStore(Place.parse(project / "runs")), EMBED, {"tower": tower})
    assert stage.count_new(plan.task.train.take([4, 1])) == (0 if (project / "runs/listings").exists() else 2)


def test_the_model_predicts_as_it_did(project):
    expected = json.loads((project / "predictions.json").read_text())
    predictions = widin.load(project / "runs/sweeps/stored/model").predict(
        [project / name for name in expected]
    )
    assert [one.label for one in predictions] == [label for label, _ in expected.values()]
    assert [one.score for one in predictions] == pytest.approx(
        [score for _, score in expected.values()], abs=1e-4
    )


@pytest.mark.slow
def test_the_sweep_is_shown_reported_and_extended_and_lends_its_embeddings(command, project):
    sweep, stages = sweep_in(project), project / "runs/stages"
    trials, embeddings = sweep.trials(), set(stages.glob("embed-*/*"))
    calibrated = json.loads((sweep / "model/model.json").read())["format"] > 1
    options = "--storage", project / "runs", "--tracking-uri", "none"

    def embedded_by(*arguments):
        said = command("sweep", project / "stored.yaml", *options, *arguments)
        return sum(map(int, re.findall(r"Embedding [a-z ]+ \((\d+)\): done", said)))

    assert "3 of 3 finished" in command("status", sweep.place)
    command("report", sweep.place)
    assert "zero-shot" in (sweep / "report.html").read().decode()
    # Calibrating takes a restyled view of each of the three validation images.
    assert embedded_by("--trials", 4) == (0 if calibrated else 3)
    assert sweep.trials()[:3] == trials
    assert sweep.trials()[3].state == "complete"
    assert set(stages.glob("embed-*/*")) >= embeddings

    picture("cat", "photo", 99).save(project / "images/photo/cat/00.png")
    spec = read_spec(str(project / "stored.yaml"))[0]
    encoders, views = len(spec.candidates) or 1, spec.restyle.train_views
    same_rule = f"search.select={sweep.record().selection}"
    as_stored = "--set", same_rule, "--set", "encoders.framing=crop"
    assert embedded_by("--trials", encoders, "--set", "name=more", *as_stored) == encoders * (1 + views)


@pytest.fixture
def format3(tmp_path):
    return shutil.copytree(STORED / "format3", tmp_path / "project")


def test_a_multi_label_model_and_a_studys_models_predict_as_they_did(format3):
    for name, expected in json.loads((format3 / "probabilities.json").read_text()).items():
        model = orchestrator.open_sweep(format3 / "runs/sweeps" / name).model()
        found = model.predict_proba([format3 / path for path in expected])
        assert found.tolist() == [pytest.approx(row, abs=1e-4) for row in expected.values()]


@pytest.mark.slow
def test_a_multi_label_sweep_and_a_study_are_shown_and_go_on_without_embedding(command, format3):
    options = "--storage", format3 / "runs", "--tracking-uri", "none"
    study = format3 / "runs/studies/mixed-each-source"
    table = orchestrator.open_study(study).table
    assert "Mean average precision" in command("status", format3 / "runs/sweeps/stored")
    assert "Average" in command("status", study)
    said = command("sweep", format3 / "stored.yaml", *options) + command(
        "study", format3 / "mixed.yaml", *options
    )
    assert said.count("1 of 1 trial(s) are finished already") == 3
    assert "Embedding" not in said
    assert orchestrator.open_study(study).table.equals(table)


@pytest.fixture
def format4(tmp_path):
    return shutil.copytree(STORED / "format4", tmp_path / "project")


@pytest.mark.filterwarnings("ignore:.*int8")
def test_an_int8_model_and_its_adapted_form_predict_as_they_did(format4):
    for folder, expected in json.loads((format4 / "probabilities.json").read_text()).items():
        found = widin.load(format4 / folder).predict_proba([format4 / path for path in expected])
        # A processor without eight-bit products computes in fp32.
        assert found.tolist() == [pytest.approx(row, abs=0.03) for row in expected.values()]


@pytest.mark.slow
def test_a_cross_validated_sweep_is_extended_without_embedding(command, format4):
    trials = sweep_in(format4).trials()
    options = "--storage", format4 / "runs", "--tracking-uri", "none", "--trials", 3
    assert "Embedding images" not in command("sweep", format4 / "stored.yaml", *options)
    assert sweep_in(format4).trials()[:2] == trials
    assert sweep_in(format4).trials()[2].finished
