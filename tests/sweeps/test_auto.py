"""The bundled spec `auto`, with two tiny candidates, on real Ray."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.support.datasets import make_folders
from tests.support.models import tiny_bert, tiny_clip, tiny_vit
from widin.core.devices import int8_is_fastest, pick_device
from widin.core.errors import InputError

pytestmark = pytest.mark.slow

SPEC = """
extends: auto
data: {root: data, source: photo, val_fraction: 0.25, test_fraction: 0.25}
candidates:
  dinov2: {image: "hf:./vit", text: "hf:./bert", align: linear}
  siglip2: {image: "hf:./clip"}
align: {epochs: 20, lr: 1e-2}
head: {epochs: 2}
search: {trials: 4, concurrency: 1}
resources: {cpus_per_worker: 1}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    make_folders(folder / "data", ["photo", "sketch"], per_class=20)
    tiny_bert(folder / "bert")
    for name, make in {"vit": tiny_vit, "clip": tiny_clip}.items():
        make(folder / name, blocks=6)  # With two, next to nothing would be rounded to int8.
    (folder / "mixed.yaml").write_text(SPEC)
    return folder


@pytest.fixture(scope="module")
def sweep(command, project, results_of):
    def run(*settings, name="mixed", storage=project / "runs"):
        options = ["--storage", storage, "--tracking-uri", "none", f"--set=name={name}"]
        printed = command("sweep", project / "mixed.yaml", *options, *(f"--set={one}" for one in settings))
        return results_of(storage, name), printed

    return run


@pytest.fixture(scope="module")
def mixed(sweep):
    return sweep("final_fit=true")


def test_the_winner_mixes_the_candidates_and_meets_baselines_on_each(mixed, project):
    results, printed = mixed
    first, second, mix = results["leaderboard"]
    assert (first["name"], first["weight"]) == ("siglip2", 0.8)
    assert first["weight"] + second["weight"] == pytest.approx(mix["weight"], abs=2e-3)
    assert mix["images_a_second"] < min(first["images_a_second"], second["images_a_second"])
    assert results["methods"]["best"]["label"] == "best (mix of 2 encoders)"
    assert results["methods"]["linear_probe"]["settings"]["candidate"] == first["name"]
    assert results["methods"][f"linear_probe on {second['name']}"]["settings"]["candidate"] == second["name"]
    for text in (printed, (project / "runs/sweeps/mixed/report.html").read_text()):
        assert "Images a second" in text


def test_what_the_folds_of_all_trials_share_is_computed_before_the_search(mixed, project):
    spent = [json.loads(file.read_text()) for file in (project / "runs/sweeps/mixed/spent").iterdir()]
    assert [run["stage"] for run in spent if run["trial"] is not None] == []
    assert sum(run["stage"] == "align" and run["row"] is None for run in spent) >= 5


def test_the_towers_embed_in_int8_where_that_is_fastest(mixed, project):
    results, _ = mixed
    record = json.loads((project / "runs/sweeps/mixed/sweep.json").read_text())
    expected = "int8" if int8_is_fastest(pick_device()) else record["precision"]
    assert results["saved_model"]["precision"] == [expected] * 2
    assert len(record["int8"]) == 2 * (expected == "int8")


def test_the_fixed_ensemble_stands_where_other_trials_gain_no_more_than_noise(mixed, project):
    results, _ = mixed
    assert [{head["trial"] for head in member["heads"]} for member in results["members"]] == [{0}, {1}]
    for file in (project / "runs/sweeps/mixed/trials").glob("*.json"):
        trial = json.loads(file.read_text())
        accuracy = np.mean([trial["metrics"][f"{look}/accuracy"] for look in ("val", "view 1", "view 2")])
        assert (trial["objective"] < accuracy - 1) == (trial["number"] > 1)


def test_the_saved_mix_and_best_yaml_give_the_recorded_accuracy(mixed, command, project, results_of):
    home = project / "runs/sweeps/mixed"
    rows = list(csv.DictReader(io.StringIO(command("predict", home / "model", project / "data/sketch"))))
    right = [Path(row["path"]).parent.name == row["label"] for row in rows]
    assert 100 * np.mean(right) == pytest.approx(mixed[0]["saved_model"]["target"])
    command("run", home / "best.yaml", "--storage", project / "runs", "--tracking-uri", "none")
    heads = [
        sorted(head.name for head in one.glob("model/head-*"))
        for one in (home, home.with_name("mixed-best-run"))
    ]
    assert (len(heads[0]), heads[0]) == (2, heads[1])


def test_the_final_fit_lies_beside_the_scored_model_and_is_marked(mixed, project):
    results, printed = mixed
    scored, final = (
        json.loads((project / "runs/sweeps/mixed" / name / "model.json").read_text())
        for name in ("model", "model-final")
    )
    assert (final["about"]["scored"], "saved_model" in final["about"]) == (False, False)
    assert final["head_fingerprint"] != scored["head_fingerprint"]
    assert f"all {sum(results['counts']['photo'].values())} source images; not scored" in printed


def test_max_encoders_makes_a_finished_sweeps_model_lighter(mixed, sweep, project, tmp_path):
    storage = shutil.copytree(project / "runs", tmp_path / "runs")
    results, _ = sweep("search.max_encoders=1", storage=storage)
    assert results["trials"] == mixed[0]["trials"]
    assert sorted(row["weight"] for row in results["leaderboard"]) == [0, 1]
    assert len([*storage.glob("sweeps/mixed/model/image_tower-*")]) == 1


def test_a_budget_gives_a_model_within_it_and_shows_its_cost(mixed, sweep, project, tmp_path):
    storage, (heaviest, _, mix) = (
        shutil.copytree(project / "runs", tmp_path / "runs"),
        mixed[0]["leaderboard"],
    )
    folder = SweepFolder(Place.parse(storage / "sweeps/mixed"))
    dropped = next(trial for trial in folder.trials() if trial.params["candidate"] != heaviest["name"])
    folder.write_trial(dropped.model_copy(update={"objective": 101.0}))
    limit = mix["megabytes"]  # Both towers, and no room for a head.
    results, printed = sweep(
        f"search.max_model_mb={limit}", "search.min_images_per_second=0.01", storage=storage
    )
    within, without = results["budget"]["within"], results["budget"]["without"]
    assert len(results["trials"]) == len(mixed[0]["trials"])
    assert results["trials"][dropped.number]["objective"] == 101
    assert {results["best_trial"]} == {head["trial"] for head in results["members"][0]["heads"]} - {
        dropped.number
    }
    assert (within["encoders"], within["objective"]) == ([heaviest["encoder"]], heaviest["objective"])
    assert (len(without["encoders"]), without["objective"]) == (2, mix["objective"])
    assert heaviest["megabytes"] < within["megabytes"] <= limit < without["megabytes"]
    assert len([*storage.glob("sweeps/mixed/model/image_tower-*")]) == 1
    for text in (printed, (storage / "sweeps/mixed/report.html").read_text()):
        assert "What the budget cost" in text


def test_a_budget_that_no_tower_meets_is_refused_before_any_work(sweep, tmp_path):
    with pytest.raises(
        InputError, match=r"No model here has at most 0\.001 MB\. The smallest has 0\.\d\d MB"
    ):
        sweep("search.max_model_mb=0.001", storage=tmp_path)
    assert not [*tmp_path.rglob("embed-*")]


def test_with_no_time_there_is_still_a_model_and_another_run_takes_on_more(mixed, sweep, project, tmp_path):
    hurried, _ = sweep("search.time_limit_minutes=0.001", storage=tmp_path)
    assert hurried["counts"]["photo"]["train"] == 2 * len(hurried["classes"])
    assert "left out the encoder" in hurried["warnings"][0]
    assert (
        hurried["warnings"][0]
        in (tmp_path / "sweeps/mixed/report.html").read_text().partition("</header>")[0]
    )
    assert (tmp_path / "sweeps/mixed/model/model.json").is_file()
    whole, _ = sweep("search.time_limit_minutes=600", "search.trials=2", storage=tmp_path)
    assert (whole["counts"], len(whole["leaderboard"]) > 1) == (mixed[0]["counts"], True)
    assert not any("time limit" in one for one in whole["warnings"])
    assert list(tmp_path.glob("sweeps/mixed/earlier-trials/*/00000.json"))


def test_a_rare_class_is_chosen_for_and_shown(mixed, sweep, project, tmp_path):
    data = shutil.copytree(project / "data/photo", tmp_path / "photo")
    for file in sorted(min(data.iterdir()).iterdir())[4:]:
        file.unlink()
    results, printed = sweep(f"data.root={tmp_path}", "search.trials=3", "compare.baselines=[]", name="rare")
    assert (results["selection"], results["ranked_by"]) == ("balanced_cross_val", "balanced accuracy")
    assert results["methods"]["best"]["balanced"]["source"]["mean"] > 60
    assert "The classes are imbalanced" in printed
    assert "Balanced, source (largest class:" in printed
