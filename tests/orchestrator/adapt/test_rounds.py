"""`adapt` on sweeps that earlier releases stored. Their data and their encoders are where they no longer are."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import orchestrator
import widin
from orchestrator.cli.commands import cli
from orchestrator.storage.place import Place
from orchestrator.tracking.connection import connect, default_uri
from tests.support.datasets import make_folders
from tests.support.s3 import s3  # noqa: F401
from widin.core.errors import InputError

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def open_sweep(release="format2", name="stored", per_class=20):
        shutil.copytree(STORED / release / "runs", tmp_path / "runs")
        sweep = orchestrator.open_sweep(f"runs/sweeps/{name}")
        make_folders(tmp_path, ["shop"], sweep.results["classes"], per_class)
        return sweep

    return open_sweep


def adapt(sweep, output="adapted", **options):
    return sweep.adapt("shop", output=output, **{"tracking_uri": "none"} | options)


def rows_of(table):
    return list(csv.DictReader(Path(table).read_text().splitlines()))


def fill_in(table, destination=None, label=lambda path: path.parent.name):
    rows = [row | {"label": label(Path(row["path"]))} for row in rows_of(table)]
    with Path(destination or table).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return destination or table


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("release", "name"), [("format1", "stored"), ("format2", "stored"), ("format3", "mixed-from-photo")]
)
def test_the_saved_model_answers_as_reported_and_the_sweep_is_unchanged(project, release, name):
    sweep = project(release, name)
    before, found, images = contents(sweep.folder), adapt(sweep), sorted(Path("shop").rglob("*.png"))
    for model, column in ((sweep.model(), "original"), (widin.load("adapted"), "adapted")):
        answers = [label for label, _ in model.predict(images)]
        shares = {label: 100 * answers.count(label) / len(images) for label in model.classes}
        assert {label: row[column] for label, row in found["drift"]["shares"].items()} == pytest.approx(
            shares
        )
    assert found["check"] is None
    assert "Without labels its accuracy is unknown" in Path("adapted/report.html").read_text()
    assert contents(sweep.folder) == before


def test_rounds_ask_for_other_images_keep_what_was_filled_in_and_embed_once(project, capsys):
    sweep = project()
    first = adapt(sweep, ask=12)["asked"]["table"]
    assert "Embedding images (60)" in capsys.readouterr().out
    assert [row["label"] for row in rows_of(first)] == [""] * 12
    filled = Path(fill_in(first)).read_bytes()

    forgotten = adapt(sweep, ask=6)
    assert f"add --labels {first}" in " ".join(forgotten["notes"])
    second = adapt(sweep, labels=first, ask=9)
    assert Path(first).read_bytes() == filled
    assert (
        second["asked"]["table"]
        == forgotten["asked"]["table"]
        == str(Path("adapted/to-label-2.csv").absolute())
    )
    assert len({row["path"] for row in rows_of(first) + rows_of(second["asked"]["table"])}) == 21

    third = adapt(sweep, labels=fill_in(second["asked"]["table"], "downloaded.csv"))
    assert (third["labels"], third["check"]["adapted"]["images"]) == (21, 4 + 3)
    assert adapt(sweep, "afresh", labels=[first, "downloaded.csv"])["check"] == third["check"]
    assert "Embedding" not in capsys.readouterr().out


def test_the_cut_is_saved_in_the_model_and_evaluate_knows_the_labelled_images(project):
    sweep = project()
    few = adapt(sweep, ask=40, accuracy=80)
    assert few["sure"]["min_score"] is None
    assert widin.load("adapted").cuts() == sweep.model().cuts()
    arguments = ["adapt", sweep.folder, "shop", "--output", "adapted", "--tracking-uri", "none", "--json"]
    arguments += ["--labels", fill_in(few["asked"]["table"]), "--accuracy", "80"]
    sure = json.loads(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout)["sure"]
    model = widin.load("adapted")
    assert model.cuts().min_score == sure["min_score"]
    assert 100 * model.is_sure(sorted(Path("shop").rglob("*.png"))).mean() == pytest.approx(sure["passing"])
    card = json.loads(CliRunner().invoke(cli, ["evaluate", "adapted", "shop", "--json"]).stdout)
    assert (card["images"], card["seen"]["images"]) == (20, 40)
    assert card["sure_accuracy"] >= 80


def test_one_image_is_enough_to_run(project):
    sweep = project(per_class=1)
    image = next(Path("shop").rglob("*.png"))
    options = {"output": "adapted", "tracking_uri": "none", "ask": 5, "accuracy": 90}
    asked = sweep.adapt(image, **options)["asked"]
    assert asked["images"] == 1
    assert sweep.adapt(image, labels=fill_in(asked["table"]), **options)["asked"] is None
    assert widin.load("adapted").predict(image)[0].label in sweep.results["classes"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "runs/sweeps/stored/adapted"}, "belongs to a sweep"),
        ({"output": "mine"}, "not from an earlier round"),
        ({"accuracy": 0.95}, "a percentage"),
        ({"accuracy": float("nan")}, "a percentage"),
        ({"ask": 0}, "from 1 to"),
        ({"labels": "missing.csv"}, "is not a file"),
    ],
)
def test_bad_input_is_refused_before_any_work(project, options, cause):
    sweep = project(per_class=1)
    shutil.copytree("runs/sweeps/stored/model", "mine/model")
    before = contents("runs") | contents("mine")
    with pytest.raises(InputError, match=cause):
        adapt(sweep, **options)
    assert contents("runs") | contents("mine") == before
    assert not Path("adapted").exists()


def test_a_multi_label_model_is_refused_with_the_reason(project):
    with pytest.raises(InputError, match="several classes an image"):
        adapt(project("format3", per_class=1))


@pytest.mark.slow
def test_mlflow_gets_a_run_under_the_sweep_whose_model_uses_the_cut(project):
    import mlflow

    sweep = project()
    table = fill_in(adapt(sweep, ask=40)["asked"]["table"])
    found = adapt(sweep, labels=table, accuracy=80, tracking_uri=None)
    client = connect(default_uri(Place.parse("runs")))
    run = client.get_run(found["run"])
    assert client.get_run(run.data.tags["mlflow.parentRunId"]).info.run_name == "stored"
    assert run.data.metrics["accuracy/adapted"] == found["check"]["adapted"]["accuracy"]
    served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    answers = served.predict(
        [path.read_bytes() for path in Path("shop").rglob("*.png")], params={"sure": True}
    )
    assert 100 * answers["sure"].mean() == pytest.approx(found["sure"]["passing"])


@pytest.mark.slow
def test_a_sweep_on_s3_is_embedded_by_ray_and_gives_the_same_model(project, s3, capsys):  # noqa: F811
    local, bucket = project(), Place.parse(s3.uri("adapt"))
    Place.parse("runs/sweeps").copy_to(bucket / "sweeps")
    remote = adapt(
        orchestrator.open_sweep(str(bucket / "sweeps/stored")),
        str(bucket / "adapted"),
        ask=3,
        address="local",
    )
    assert "Cluster:" in capsys.readouterr().out
    assert remote["drift"]["shares"] == adapt(local, ask=3)["drift"]["shares"]
    assert (bucket / "adapted/to-label.csv").read() == Path("adapted/to-label.csv").read_bytes()
    assert CliRunner().invoke(cli, ["predict", remote["model"], "shop"]).exit_code == 0


def test_evaluate_compares_two_models_on_the_images_that_neither_has_seen(project):
    sweep = project()
    # Labels that swap two classes give a model that differs from the original.
    first, second, *_ = sweep.results["classes"]
    swapped = {first: second, second: first}
    table = fill_in(
        adapt(sweep, ask=30)["asked"]["table"],
        label=lambda path: swapped.get(path.parent.name, path.parent.name),
    )
    adapt(sweep, labels=table)
    arguments = ["evaluate", sweep.folder, "shop", "--against", "adapted"]
    found = json.loads(CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False).stdout)[
        "against"
    ]

    new = sorted({*Path("shop").absolute().rglob("*.png")} - {Path(row["path"]) for row in rows_of(table)})
    ours, theirs = (
        [label for label, _ in model.predict(new)] for model in (sweep.model(), widin.load("adapted"))
    )
    answers = {f"{path.parent.name}/{path.name}": pair for path, *pair in zip(new, ours, theirs, strict=True)}
    changed = {path: pair for path, pair in answers.items() if pair[0] != pair[1]}
    assert {row["path"]: [row["predicted"], row["other_predicted"]] for row in found["changed"]} == changed
    lead = sum(path.startswith(pair[0]) - path.startswith(pair[1]) for path, pair in changed.items())
    assert (found["images"], found["difference"]) == (30, pytest.approx(100 * lead / 30))
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1]
    said = CliRunner().invoke(cli, arguments).stdout
    assert all(part in said for part in ("This model is better", "leaves out 30 images", *changed))
