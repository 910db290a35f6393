"""Whole sweeps on real Ray and MLflow, with tiny separate towers."""

import csv
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.tracking.connection import connect, default_uri
from tests.support.datasets import make_folders, picture
from tests.support.leaks import with_shuffled_test_labels
from tests.support.mlflow_runs import history, runs_of
from tests.support.models import tiny_bert, tiny_vit

pytestmark = pytest.mark.slow

UNTRACKED = ("--tracking-uri", "none")
SPEC = """
data: {root: data, source: photo, val_fraction: 0.25, test_fraction: 0.25}
encoders: {image: "hf:./vit", text: "hf:./bert"}
align: {mode: linear, epochs: 20, lr: 1e-2}
prompts:
  sets: {one: ["the image of {a} {class}"], two: ["the image of {a} {class}", "a photo of {a} {class}"]}
projector: {epochs: 4, batch_size: 13}
head: {epochs: 4, batch_size: 13}
search:
  trials: 4
  concurrency: 1
  heads_per_projector: 1
  space:
    projector.lr: {loguniform: [2e-4, 2e-1]}
    head.lr: {loguniform: [1e-3, 1e-1]}
    prompts.use: {choice: [one, two]}
compare: {baselines: [zero_shot], seeds: 1}
resources: {cpus_per_worker: 1}
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    make_folders(folder / "data", ["photo", "sketch", "paint"], per_class=20)
    tiny_vit(folder / "vit")
    tiny_bert(folder / "bert")
    (folder / "tiny.yaml").write_text(SPEC)
    return folder / "tiny.yaml"


@pytest.fixture(scope="module")
def sweep(command, spec):
    def run(storage, *settings, verb="sweep", options=UNTRACKED):
        return command(verb, spec, "--storage", storage, *options, *(f"--set={one}" for one in settings))

    return run


@pytest.fixture(scope="module")
def finished(sweep, spec):
    sweep(spec.parent / "runs", options=())
    return spec.parent / "runs"


@pytest.fixture
def storage(finished, tmp_path):
    """A copy to go on from."""
    return shutil.copytree(finished, tmp_path / "runs", ignore=shutil.ignore_patterns("ml*"))


def manifests(storage):
    return {path.parent.name: path.read_text() for path in storage.glob("stages/*/manifest.json")}


def computed_since(before, storage):
    return Counter(key.split("-")[0] for key, text in manifests(storage).items() if before.get(key) != text)


def trials_of(storage):
    return SweepFolder(Place.parse(storage / "sweeps/tiny")).trials()


def test_the_first_trial_is_the_spec_and_the_results_have_the_fixed_keys(finished, results_of):
    results = results_of(finished, "tiny")
    assert results["trials"][0]["params"] == {"projector.lr": 0.002, "head.lr": 0.0001, "prompts.use": "one"}
    assert [trial["state"] for trial in results["trials"]] == ["complete"] * 4
    assert (results["format"], results["selection"]) == (1, "source_val")
    assert results["methods"]["zero_shot"]["label"] == "aligned"
    assert results["methods"]["zero_shot"]["settings"]["prompts.use"] in ("one", "two")
    best = results["methods"]["best"]
    assert best["target"] == pytest.approx(np.mean([one["mean"] for one in best["domains"].values()]))
    assert best["source"] > 60


def test_predictions_carry_paths_and_the_results_the_training_shares(finished, results_of):
    results = results_of(finished, "tiny")
    rows = pq.read_table(finished / "sweeps/tiny/predictions.parquet").to_pylist()
    assert rows
    assert all(row["path"].startswith(f"{row['domain']}/{results['classes'][row['label']]}/") for row in rows)
    assert len(results["training_images"]) == len(results["classes"])
    assert sum(results["training_images"]) == results["counts"]["photo"]["train"]


def test_mlflow_has_a_parent_with_the_outputs_and_a_child_for_each_trial(finished):
    client = connect(default_uri(Place.parse(finished)))
    parent, children = runs_of(client, "tiny")
    for trial in trials_of(finished):
        assert children[trial.number].data.metrics["objective"] == trial.objective
        assert history(client, children[trial.number], "word/loss") == trial.curves["word/loss"]
    files = {one.path for one in client.list_artifacts(parent.info.run_id)}
    assert {"results.json", "best.yaml", "report.html"} <= files


def test_the_same_command_trains_nothing_and_more_trials_extend(sweep, storage):
    stages, trials = manifests(storage), trials_of(storage)
    sweep(storage)
    assert (manifests(storage), trials_of(storage)) == (stages, trials)
    sweep(storage, "search.trials=8")
    extended = trials_of(storage)
    assert extended[:4] == trials
    assert len({json.dumps(trial.params) for trial in extended if trial.state == "complete"}) == 8


def test_a_run_recomputes_only_what_changed(sweep, storage, spec, tmp_path):
    before = manifests(storage)
    sweep(storage, "name=faster", "head.lr=0.0123", verb="run")
    assert set(computed_since(before, storage)) <= {"head", "score", "represent"}
    assert computed_since(before, storage)["head"] == 1

    data = shutil.copytree(spec.parent / "data", tmp_path / "data")
    picture("cat", "photo", 999).save(data / "photo/cat/0.png")
    sweep(storage, "name=edited", f"data.root={data}", verb="run")
    assert {"embed", "align", "word"} <= set(computed_since(before, storage))


def test_alignment_runs_before_a_search_whose_first_trial_needs_none(sweep, tmp_path):
    space = "search.space={method: {grid: [class_means, zero_shot]}}"
    printed = sweep(tmp_path, "method=class_means", space)
    assert "Aligning the towers: done" in printed[: printed.index("Search:")]


def test_a_baseline_never_inherits_what_it_cannot_work_with(sweep, storage, results_of):
    sweep(storage, "name=unaligned", "method=class_means", "search.space={align.mode: {grid: [none]}}")
    folder = SweepFolder(Place.parse(storage / "sweeps/unaligned"))
    folder.write_trial(folder.trials()[1].model_copy(update={"objective": 101}))
    sweep(storage, "name=unaligned", "method=class_means", "search.space={align.mode: {grid: [none]}}")
    results = results_of(storage, "unaligned")
    assert results["methods"]["best"]["settings"] == {"align.mode": "none"}
    assert results["methods"]["zero_shot"]["label"] == "aligned"
    assert "zero_shot cannot run with the winner's `align` settings" in results["notes"][-1]


def test_a_rows_repeats_count_on_from_its_own_seed(sweep, storage, results_of):
    rows = "compare={baselines: [], seeds: 2, rows: {next: {seed: 1}}}"
    before = manifests(storage)
    sweep(storage, rows, verb="run")
    assert computed_since(before, storage)["align"] == 2  # Seeds 1 and 2.


def test_best_yaml_trains_the_winner_again(command, storage, results_of):
    command("run", storage / "sweeps/tiny/best.yaml", "--storage", storage, *UNTRACKED)
    assert results_of(storage, "tiny-best-run")["saved_model"] == results_of(storage, "tiny")["saved_model"]


@pytest.mark.parametrize("rule", ["shifted_val", "oracle", "source_val"])
def test_test_labels_reach_the_search_only_under_the_oracle(sweep, tmp_path, monkeypatch, results_of, rule):
    def search(storage):
        printed = sweep(storage, f"search.select={rule}", "search.trials=3")
        assert ("Oracle selection" in printed) == (rule == "oracle")
        results = results_of(storage, "tiny")
        trials = [trial.model_dump(exclude={"started", "ended"}) for trial in trials_of(storage)]
        return (trials, results["best_trial"]), results["saved_model"]["target"]

    true_search, true_accuracy = search(tmp_path / "true")
    monkeypatch.setattr("orchestrator.spec.indexing.build_index", with_shuffled_test_labels)
    shuffled_search, shuffled_accuracy = search(tmp_path / "shuffled")
    assert shuffled_accuracy != true_accuracy
    assert (shuffled_search == true_search) == (rule != "oracle")


def test_two_train_workers_give_the_sweep_of_one(sweep, tmp_path):
    settings = ("search.trials=1", "search.space={head.lr: {choice: [0.01]}}", "head.lr=0.01")
    sweep(tmp_path / "one", *settings)
    printed = sweep(tmp_path / "two", *settings, "projector.workers=2", "head.workers=2")
    assert "on 2 Ray Train workers" in printed
    for one, two in zip(trials_of(tmp_path / "one"), trials_of(tmp_path / "two"), strict=True):
        assert (two.state, two.params, two.objective) == ("complete", one.params, one.objective)
        assert two.loss == pytest.approx(one.loss, rel=1e-4)
    heads = [load_file(*(tmp_path / name).glob("sweeps/tiny/model/head-*")) for name in ("one", "two")]
    torch.testing.assert_close(*heads, atol=1e-4, rtol=1e-3)


def test_pruning_stops_trials_alike_in_a_cold_and_a_warm_storage(sweep, tmp_path):
    def search():
        sweep(tmp_path, "search.prune=true", "search.trials=12", "search.select=source_val_loss")
        return [(trial.state, trial.params, trial.rungs) for trial in trials_of(tmp_path)]

    cold, stages = search(), manifests(tmp_path)
    assert cold[0][0] == "complete"
    assert {state for state, _, _ in cold} == {"complete", "pruned"}
    shutil.rmtree(tmp_path / "sweeps")
    assert search() == cold
    assert manifests(tmp_path) == stages


def test_predict_reproduces_the_recorded_accuracy(command, finished, spec, results_of):
    for domain, recorded in results_of(finished, "tiny")["saved_model"]["domains"].items():
        printed = command("predict", finished / "sweeps/tiny/model", spec.parent / "data" / domain)
        rows = list(csv.DictReader(io.StringIO(printed)))
        right = [Path(row["path"]).parent.name == row["label"] for row in rows]
        assert 100 * np.mean(right) == pytest.approx(recorded)


def test_an_audit_scores_every_trial_and_changes_no_choice(command, storage, results_of):
    results = results_of(storage, "tiny")
    of_a_stopped_extension = trials_of(storage)[0].model_copy(update={"number": 4, "objective": 101})
    SweepFolder(Place.parse(storage / "sweeps/tiny")).write_trial(of_a_stopped_extension)
    command("audit", storage / "sweeps/tiny")
    audit = json.loads((storage / "sweeps/tiny/audit.json").read_text())
    targets = {trial["number"]: trial["target"] for trial in audit["trials"]}
    assert list(targets) == [0, 1, 2, 3]
    assert targets[results["best_trial"]] == pytest.approx(results["saved_model"]["target"])
    assert audit["regret"] == pytest.approx(max(targets.values()) - results["saved_model"]["target"])
    assert results_of(storage, "tiny") == results


def test_a_source_alone_still_gives_a_model(sweep, tmp_path, results_of):
    sweep(tmp_path, "data.targets=[]", "search.trials=2")
    assert results_of(tmp_path, "tiny")["saved_model"]["target"] is None
    assert (tmp_path / "sweeps/tiny/model/model.json").is_file()
    assert not (tmp_path / "mlflow.db").exists()


def test_the_winner_keeps_the_heads_that_its_trials_were_averaged_with(sweep, storage, results_of):
    space = "search.space={linear_probe.weight_decay: {grid: [0.1]}}"
    own = "blend.average_with=[{method: zero_shot}]"
    sweep(storage, "name=averaged", "method=linear_probe", space, own, "search.average=2")
    results = results_of(storage, "averaged")
    first, second = results["best_trial"], 1 - results["best_trial"]
    assert results["methods"]["best"]["settings"]["members"] == [
        {"weight": 0.5, "changes": {}, "trial": first},
        {"weight": 0.5, "changes": results["trials"][second]["params"], "trial": second},
    ]
    assert [(head["trial"], head["kind"]) for head in results["members"][0]["heads"]] == [
        (trial, kind) for trial in (first, second) for kind in ("linear probe", "zero-shot classifier")
    ]
    assert len(json.loads((storage / "sweeps/averaged/model/model.json").read_text())["head"]) == 4


def test_copies_of_training_images_are_pointed_out(sweep, storage, spec, tmp_path, results_of):
    data = shutil.copytree(spec.parent / "data/photo", tmp_path / "data/photo").parent
    for domain, kind in {"same": "png", "resaved": "bmp"}.items():
        for file in data.glob("photo/*/*.png"):
            (copy := data / domain / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy) if kind == "png" else Image.open(file).save(copy / f"{file.stem}.bmp")
    printed = sweep(storage, "name=leaky", f"data.root={data}", "method=class_means", verb="run")
    results = results_of(storage, "leaky-run")
    assert results["exact_copies"] == {"same": results["counts"]["photo"]["train"]}
    (warning,) = results["warnings"]
    assert "of resaved are near copies" in warning
    assert warning in printed
    assert warning in (storage / "sweeps/leaky-run/report.html").read_text()
    # Its head trains for only four epochs.
    assert [text for text in results_of(storage, "tiny")["warnings"] if "still falling" not in text] == []


def test_the_closing_summary_names_failed_trials(sweep, storage):
    printed = sweep(storage, "name=wild", "search.space={head.lr: {grid: [1e38]}}")
    closing = printed[printed.index("Comparison:") :]
    assert "1 of 2 trials failed:\n  Trial 1: " in closing


def test_a_sweep_from_before_a_key_existed_goes_on_as_it_began(sweep, storage):
    folder = SweepFolder(Place.parse(storage / "sweeps/tiny"))
    record = folder.record()
    assert record.settings.pop("restyle.assign") == "content"
    folder.write_record(record)
    sweep(storage)
    assert (folder.record().id, folder.record().settings["restyle.assign"]) == (record.id, "position")


def test_cleaning_keeps_all_that_a_sweep_needs(command, sweep, storage):
    sweep(storage, "name=spare", "head.lr=0.0123", verb="run")
    shutil.rmtree(storage / "sweeps/spare-run")
    with_spare = manifests(storage)
    command("clean", "--storage", storage, "--delete")
    cleaned = manifests(storage)
    assert set(cleaned) < set(with_spare)
    sweep(storage)
    assert manifests(storage) == cleaned
