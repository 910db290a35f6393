"""A whole sweep on images with several classes, and the model that it saves."""

import csv
import io
import json
from pathlib import Path

import pytest
from sklearn.metrics import average_precision_score

import orchestrator
from orchestrator.tracking.model_package import package_model
from tests.support.workshop import QUICK, nested

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(command, workshop, tmp_path_factory):
    spec = {"data": workshop.collages, "encoders.image": workshop.clip, "compare.seeds": 2, "head.epochs": 30}
    spec["search"] = {"concurrency": 1, "space": {"head.lr": {"grid": [0.03]}}}
    return orchestrator.run_sweep(
        nested(QUICK | spec), storage=tmp_path_factory.mktemp("runs"), tracking_uri="none"
    )


@pytest.fixture(scope="module")
def sketches(workshop):
    folder = Path(workshop.collages["root"])
    rows = csv.DictReader((folder / "labels.csv").read_text().splitlines())
    return {
        folder / row["path"]: set(row["label"].split(";"))
        for row in sorted(rows, key=lambda row: row["path"])
        if row["domain"] == "sketch"
    }


def test_the_recorded_figure_is_the_saved_models_mean_average_precision(sweep, sketches, command, workshop):
    model, recorded = sweep.model(), sweep.results["saved_model"]["target"]
    truth = [[name in labels for name in model.classes] for labels in sketches.values()]
    assert 100 * average_precision_score(truth, model.predict_proba(sketches)) == pytest.approx(
        recorded, abs=0.1
    )
    options = workshop.collages["root"], "--set", "data.targets=[sketch]"
    assert json.loads(command("evaluate", sweep.folder, *options, "--json"))[
        "mean_average_precision"
    ] == pytest.approx(recorded, abs=0.1)
    assert "Recall (%)" in command("evaluate", sweep.folder, *options)


def test_every_output_names_the_measure_and_the_verdict_tests_the_noise(sweep, command, tmp_path):
    assert list(sweep.results["methods"]) == ["best", "zero_shot", "linear_probe"]
    page = Path(sweep.folder, "report.html").read_text()
    for text in (page, command("status", sweep.folder)):
        assert "Mean average precision (%) by method and domain" in text
        assert "could not be tested" not in text
        assert "Accuracy (%)" not in text
    assert "Confusion matrix" not in page


def test_the_model_gives_every_class_that_is_present_in_every_way(sweep, sketches, command, tmp_path):
    import mlflow

    model = sweep.model()
    given = [[one.label for one in some] for some in model.predict(sketches)]
    assert [set(one) for one in given] == [
        {name for name, probability in zip(model.classes, row, strict=True) if probability >= 0.5}
        for row in model.predict_proba(sketches)
    ]
    assert max(map(len, given)) > 1
    rows = list(csv.DictReader(io.StringIO(command("predict", sweep.folder, *sketches))))
    assert [(row["path"], row["label"]) for row in rows] == [
        (str(path), label) for path, labels in zip(sketches, given, strict=True) for label in labels or [""]
    ]
    package_model(Path(sweep.folder, "model"), tmp_path / "packaged", "run")
    files = [Path(path).read_bytes() for path in sketches]
    assert list(mlflow.pyfunc.load_model(tmp_path / "packaged").predict(files)["label"]) == given
    with pytest.raises(orchestrator.InputError, match="does not say which answers are sure"):
        model.is_sure(sketches)
