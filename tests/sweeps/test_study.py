"""Studies, plug-ins and the Python interface, on a real Ray that was started before them."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.torch import load_file

import orchestrator
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.study.summary import _pooled
from orchestrator.sweep.request import Request
from orchestrator.tracking.connection import connect, default_uri
from tests.support.datasets import make_folders, picture, save
from tests.support.leaks import with_shuffled_test_labels
from tests.support.models import tiny_vit
from widin.plugins.code import forget_imported

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("command")]

DOMAINS = ["=paint", "photo", "sketch"]
SPEC = """
data: {root: data, val_fraction: 0.25, test_fraction: 0.25}
encoders: {image: "hf:./vit"}
method: shrunk_lda.py:METHOD
search:
  trials: 2
  select: held_out_source
  concurrency: 1
  space: {plugins.shrunk_lda.shrinkage: {uniform: [0.1, 1]}}
coral: {epochs: 2}
compare: {baselines: [class_means, coral], seeds: 2}
resources: {cpus_per_worker: 1}
"""
PAPER = {"where": "Table 1", "rows": {"best": {"target": 1}}}
UNSEARCHED = {"search": {}, "method": "class_means", "compare.baselines": [], "compare.seeds": 1}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    make_folders(folder / "data", DOMAINS, per_class=12)
    tiny_vit(folder / "vit")
    shutil.copy(Path(__file__).parents[2] / "examples/shrunk_lda.py", folder)
    (folder / "tiny.yaml").write_text(SPEC)
    return folder / "tiny.yaml"


@pytest.fixture(scope="module")
def printed(command, spec):
    return command("study", spec, "--protocol", "leave-one-out", "--storage", spec.parent / "runs", "--json")


@pytest.fixture
def study(printed, spec):
    return orchestrator.open_study(spec.parent / "runs/studies/tiny-leave-one-out")


@pytest.fixture
def storage(printed, spec, tmp_path):
    return shutil.copytree(spec.parent / "runs", tmp_path / "runs", ignore=shutil.ignore_patterns("ml*"))


def run(spec, storage, overrides=None, protocol="leave-one-out", **options):
    return orchestrator.run_study(
        spec, overrides, protocol=protocol, storage=storage, tracking_uri="none", **options
    )


def test_the_table_holds_each_folds_own_figure_and_their_mean(study, printed):
    assert json.loads(printed) == study.results
    assert list(study.table.index) == ["best", "class_means", "coral"]
    for domain in DOMAINS:
        fold = study.sweep(domain).results
        assert (fold["sources"], fold["targets"]) == ([one for one in DOMAINS if one != domain], [domain])
        assert dict(study.table[domain]) == pytest.approx(
            {key: row["target"] for key, row in fold["methods"].items()}
        )
        on_each = fold["methods"]["best"]["details"]["Accuracy (%) on each source"]
        assert fold["methods"]["best"]["source"] == pytest.approx(
            fmean(one["mean"] for one in on_each.values())
        )
    assert list(study.table["average"]) == pytest.approx(list(study.table[DOMAINS].mean(axis=1)))
    assert "could not be tested" not in study.results["verdict"]


def test_every_format_has_the_table(study, spec, command):
    folder, average = Path(study.folder), f"{study.table.loc['coral', 'average']:.1f}"
    row = list(csv.DictReader((folder / "tables/comparison.csv").read_text().splitlines()))[2]
    assert (row["Average"], "'=paint" in row) == (average, True)
    for text in (
        (folder / "report.html").read_text(),
        (folder / "tables/comparison.tex").read_text(),
        command("status", folder),
    ):
        assert average in text
        assert "over 2 training seeds, on one split" in text
    client = connect(default_uri(Place.parse(spec.parent / "runs")))
    (logged,) = client.search_runs([client.get_experiment_by_name(folder.name).experiment_id])
    assert logged.data.metrics["result/coral/domain/photo"] == study.table.loc["coral", "photo"]
    assert {"report.html", "tables"} <= {one.path for one in client.list_artifacts(logged.info.run_id)}


def test_an_image_is_embedded_once_for_all_folds(study, spec):
    outputs = (spec.parent / "runs/stages").glob("embed-*/*/*.safetensors")
    rows = {row.numpy().tobytes() for file in outputs for row in load_file(file)["x"]}
    counts = study.sweep("photo").results["counts"]
    images, validated = (
        sum(sum(one.values()) for one in counts.values()),
        counts["sketch"]["val"] * len(DOMAINS),
    )
    assert len(rows) == images + validated  # Calibration restyles each validation image once.


def test_no_folds_held_out_domain_reaches_its_search(study, spec, tmp_path, monkeypatch):
    """Neither its labels nor its pictures."""
    data = shutil.copytree(spec.parent / "data", tmp_path / "data")
    for number, file in enumerate(data.glob("sketch/*/*")):
        save(picture("other", "domain", number), file)
    monkeypatch.setattr("orchestrator.spec.indexing.build_index", with_shuffled_test_labels)
    shuffled = run(spec, tmp_path / "runs", {"data.root": data, "compare.baselines": []})

    def search(one, domain):
        return one.sweep(domain).trials.drop(columns=["seconds", "error"]).round(4)

    assert search(shuffled, "sketch").equals(search(study, "sketch"))
    assert not search(shuffled, "photo").equals(search(study, "photo"))
    assert shuffled.table.loc["best", "sketch"] != study.table.loc["best", "sketch"]


def test_it_extends_and_an_edited_plugin_never_joins_its_trials(study, spec, storage, tmp_path):
    extended = run(spec, storage, {"compare.baselines": []}, trials=np.int64(3))
    for domain in DOMAINS:
        assert extended.sweep(domain).trials[:2].equals(study.sweep(domain).trials)
        assert len(extended.sweep(domain).trials) == 3
    (tmp_path / "shrunk_lda.py").write_text((spec.parent / "shrunk_lda.py").read_text() + "# edited\n")
    with pytest.raises(orchestrator.InputError, match=r"the contents of shrunk_lda.py:METHOD: changed"):
        run(spec, storage, {"plugin_path": [tmp_path]})
    assert orchestrator.open_study(extended.folder).results == extended.results


def test_a_changed_spec_is_refused_before_any_fold_begins_under_it(spec, storage):
    shutil.rmtree(first := next(storage.glob("sweeps/tiny-without-_paint-*")))
    with pytest.raises(orchestrator.InputError, match="exists already"):
        run(spec, storage, {"seed": 1})
    assert not first.exists()


def test_repeats_move_the_split(spec, storage):
    study = run(
        spec,
        storage,
        UNSEARCHED | {"study.repeats": 2, "data.source": "photo", "data.targets": ["sketch"]},
        "each-source",
    )
    cells = study.results["methods"]["best"]["domains"]
    for domain, cell in cells.items():
        runs = [study.sweep(domain, repeat).results["methods"]["best"]["target"] for repeat in (0, 1)]
        assert cell == pytest.approx({"mean": fmean(runs), "std": stdev(runs)})
    assert study.sweep("photo").trials["loss"][0] != study.sweep("photo", 1).trials["loss"][0]
    assert "another split" in (Path(study.folder) / "report.html").read_text()


def test_the_spread_is_that_of_every_run():
    repeats = [[70, 74, 75], [81, 80, 88]]
    rows = [SimpleNamespace(seeds=3, target=fmean(one), target_std=stdev(one)) for one in repeats]
    assert dict(_pooled(rows)) == pytest.approx({"mean": np.mean(repeats), "std": np.std(repeats, ddof=1)})


def test_a_class_of_one_domain_is_refused_before_any_fold_and_the_advice_works(spec, storage, tmp_path):
    data = shutil.copytree(spec.parent / "data", tmp_path / "data")
    save(picture("unicorn", "sketch", 0), data / "sketch/unicorn/0.png")
    changes = UNSEARCHED | {"name": "odd", "data.root": data}
    with pytest.raises(orchestrator.InputError, match=r"data\.relabel=\{unicorn: null\}"):
        run(spec, storage, changes)
    assert not [*storage.glob("sweeps/odd-*")]
    assert set(run(spec, storage, changes | {"data.relabel": {"unicorn": None}}).folds["state"]) == {
        "complete"
    }


def test_labels_that_change_during_a_study_reach_no_fold(spec, storage, tmp_path, monkeypatch):
    data, run_fold = shutil.copytree(spec.parent / "data", tmp_path / "data"), Request.run
    rows = "".join(f"{file},{file.parent.name},{file.parts[-3]}\n" for file in sorted(data.glob("*/*/*")))
    (table := tmp_path / "labels.csv").write_text(original := f"path,label,domain\n{rows}")

    def relabel_and_run(*arguments):
        table.write_text(original.replace(",cat,photo", ",dog,photo", 6))
        return run_fold(*arguments)

    changes = UNSEARCHED | {"name": "moving", "data.root": table}
    with monkeypatch.context() as patch:
        patch.setattr(Request, "run", relabel_and_run)
        during = run(spec, storage, changes).table
    with pytest.raises(orchestrator.InputError, match="labels of photo: changed"):
        run(spec, storage, changes)
    table.write_text(original)
    assert run(spec, storage, changes).table.equals(during)


def test_a_failed_fold_is_shown_and_never_averaged(spec, storage, tmp_path):
    data = shutil.copytree(spec.parent / "data", tmp_path / "data")
    shutil.rmtree(data / "photo/cat")
    with leased(Place.parse(storage) / "sweeps/odd-without-sketch/lease.json"):
        study = run(spec, storage, UNSEARCHED | {"name": "odd", "data.root": data, "published": PAPER})
    assert list(study.folds["state"]) == ["complete", "complete", "failed"]
    assert "Another driver" in study.folds["error"][2]
    assert list(study.table.loc["best"].isna()) == [False, False, True, True]
    assert (Path(study.folder) / "tables/comparison.csv").read_text().splitlines()[1].endswith(",failed,")
    assert "no average and no winner" in study.results["verdict"]
    assert any("Classes absent" in note for note in study.results["notes"])
    assert study.results["published"] == {}  # They were a sweep's.


def test_opening_what_is_stored_never_imports_the_plugin(study, spec, command):
    forget_imported()
    sweep = orchestrator.open_sweep(study.sweep("photo").folder)
    command("report", sweep.folder)
    command("report", study.folder)
    assert sweep.model().classes == sweep.results["classes"]
    assert "shrunk_lda" not in sys.modules


def test_a_plugin_is_a_tuned_baseline_of_a_spec_that_is_a_dictionary(spec, storage, monkeypatch):
    monkeypatch.chdir(spec.parent)
    given = {"extends": spec, "data": {"source": "photo"}, "method": "class_means"}
    overrides = ["search={}", "compare.baselines=[shrunk_lda:METHOD]"]
    sweep = orchestrator.run_sweep(given, overrides, storage=storage, tracking_uri="none")
    row = sweep.results["methods"]["shrunk_lda:METHOD"]
    assert (row["label"], row["baseline"]) == ("shrunk LDA", True)
    assert row["settings"]["plugins.shrunk_lda.shrinkage"] in (0.1, 0.5, 0.9)
    assert "sources" not in sweep.results


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda spec: orchestrator.run_sweep("no-such-spec"), "neither a file nor a bundled spec"),
        (lambda spec: orchestrator.run_sweep({"data": {"root": object()}}), "holds only text"),
        (lambda spec: orchestrator.run_sweep(spec, "head.lr=1"), "Give overrides as"),
        (lambda spec: orchestrator.run_sweep(spec, trials=0), "search.trials"),
        (lambda spec: orchestrator.run_study(spec), "--protocol"),
        (lambda spec: orchestrator.run_study(spec, protocol="leave-two-out"), "leave-one-out"),
        (
            lambda spec: orchestrator.run_study(
                spec, {"data.root": spec.parent / "data/photo"}, protocol="each-source"
            ),
            "two domains",
        ),
        (lambda spec: orchestrator.open_sweep(spec.parent), "holds no sweep"),
        (lambda spec: orchestrator.open_study(spec.parent), "holds no study"),
    ],
)
def test_bad_input_raises_an_input_error(spec, call, message):
    with pytest.raises(orchestrator.InputError, match=message):
        call(spec)


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, orchestrator; print(*{'torch', 'ray', 'pandas', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
