"""`predict` and `evaluate`."""

import csv
import io
import json
import os
import resource
import shutil
import sys

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from orchestrator.cli.commands import cli
from orchestrator.errors import StorageError
from tests.support.workshop import CLASSES
from widin.core.errors import InputError
from widin.model.classifier import Classifier
from widin.model.folder import save
from widin.model.seen import marks_of

AWKWARD = {"goldfish": "=1+1", "ostrich": 'a, "b"', "tench": "猫"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def rows_of(result):
    return list(csv.DictReader(result.stdout.splitlines()))


def test_further_columns_come_only_when_asked_for(workshop):
    images = workshop.data / "photo/tench"
    plain = invoke("predict", workshop.saved_model, images)
    more = rows_of(invoke("predict", workshop.saved_model, images, "--top", 9, "--sure"))
    assert [dict(list(row.items())[:3]) for row in more] == rows_of(plain)
    assert list(more[0]) == ["path", "label", "score", "label_2", "score_2", "label_3", "score_3", "sure"]
    assert sum(float(more[0][name]) for name in ("score", "score_2", "score_3")) == pytest.approx(1, abs=1e-5)
    assert f"Sure of {sum(row['sure'] == 'true' for row in more)} of 14 images" in plain.stderr
    strict = rows_of(invoke("predict", workshop.saved_model, images, "--max-distance", -99))
    assert {row["sure"] for row in strict} == {"false"}


def test_unreadable_images_are_named_at_once_or_skipped(workshop, tmp_path):
    whole = (workshop.data / "photo/tench/0.png").read_bytes()
    for name, content in {"whole.png": whole, "cut.png": whole[:200], "empty.jpg": b""}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)2 image\(s\) cannot be read.*cut\.png.*empty\.jpg.*--skip"):
        invoke("predict", workshop.saved_model, ".")
    result = invoke("predict", workshop.saved_model, ".", "--skip-unreadable")
    assert [(row["path"], row["label"]) for row in rows_of(result)] == [("whole.png", "tench")]
    assert "cut.png" in result.stderr
    assert "2 unreadable image(s) were skipped" in result.stderr


def test_csv_keeps_formulas_as_text_and_the_other_formats_are_exact(workshop, tmp_path):
    model = workshop.save_calibrated(tmp_path / "model", classes=list(AWKWARD.values()))
    files = [shutil.copy(workshop.data / "photo" / name / "0.png", f"={name}.png") for name in AWKWARD]
    printed = invoke("predict", model, *files)
    assert [(row["path"], row["label"]) for row in rows_of(printed)] == [
        ("'=goldfish.png", "'=1+1"),
        ("'=ostrich.png", 'a, "b"'),
        ("'=tench.png", "猫"),
    ]
    assert "is written as '=goldfish.png" in printed.stderr
    for suffix in ("csv", "jsonl", "parquet"):
        invoke("predict", model, *files, "--output", f"out/found.{suffix}")
    assert (tmp_path / "out/found.csv").read_text(encoding="utf-8-sig") == printed.stdout
    lines = [json.loads(line) for line in (tmp_path / "out/found.jsonl").read_bytes().splitlines()]
    assert lines == pq.read_table(tmp_path / "out/found.parquet").to_pylist()
    assert [(row["path"], row["label"]) for row in lines] == list(zip(files, AWKWARD.values(), strict=True))


def test_rows_are_written_batch_by_batch(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr("widin.model.classifier.IMAGES_AT_ONCE", 5)
    invoke("predict", workshop.saved_model, workshop.data / "photo/tench", "--output", "found.parquet")
    assert pq.ParquetFile(tmp_path / "found.parquet").num_row_groups == 3


@pytest.fixture
def classified(monkeypatch):
    """The size of each batch. With `stop_at` set, Ctrl-C comes before the batch of that number."""

    class Sizes(list):
        stop_at = None

    def answer(classifier, pictures, original=Classifier.answer):
        if len(sizes) == sizes.stop_at:
            sizes.stop_at = None
            raise KeyboardInterrupt
        sizes.append(len(pictures))
        return original(classifier, pictures)

    monkeypatch.setattr("widin.model.classifier.IMAGES_AT_ONCE", 5)
    monkeypatch.setattr(Classifier, "answer", answer)
    return (sizes := Sizes())


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_stopped_predict_goes_on_and_the_earlier_output_stays(workshop, tmp_path, classified, suffix):
    command = (
        "predict",
        workshop.saved_model,
        workshop.data / "photo/tench",
        "--output",
        f"out/found.{suffix}",
    )
    whole, output = invoke(*command), tmp_path / command[-1]
    expected, classified.stop_at = output.read_bytes(), 5
    output.write_text("earlier")
    assert (invoke(*command).exit_code, output.read_text()) == (1, "earlier")
    with next(output.parent.glob("found.partial.*")).open("ab") as partial:
        partial.write(b"what a kill left of a row")
    resumed = invoke(*command)
    assert (classified, output.read_bytes()) == ([5, 5, 4, 5, 5, 4], expected)
    assert (resumed.stdout, resumed.stderr.splitlines()[-1]) == (whole.stdout, whole.stderr.splitlines()[-1])
    assert [*output.parent.iterdir()] == [output]


@pytest.mark.parametrize(
    ("change", "again"), [("image", [5, 4]), ("options", [5, 5, 4]), ("rows", [5, 5, 4])]
)
def test_predict_keeps_no_row_that_a_change_outdates(workshop, tmp_path, classified, change, again):
    images = shutil.copytree(workshop.data / "photo/tench", tmp_path / "images")
    command, classified.stop_at = ["predict", workshop.saved_model, images, "--output", "found.csv"], 2
    invoke(*command)
    if change == "image":
        shutil.copy(workshop.data / "photo/ostrich/0.png", sorted(images.iterdir())[7])
    if change == "rows":
        (tmp_path / "found.partial.csv").write_text((tmp_path / "found.partial.csv").read_text().upper())
    command[3:3] = ["--top", 2] if change == "options" else []
    invoke(*command)
    assert classified[2:] == again
    assert (tmp_path / "found.csv").read_text() == invoke(*command[:-2]).stdout


def test_a_full_disk_names_the_file_and_leaves_whole_rows(workshop, tmp_path, classified):
    command = "predict", workshop.saved_model, workshop.data / "photo/tench"
    expected, limits = invoke(*command).stdout, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) - 4, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"Cannot write found\.partial\.csv"):
            invoke(*command, "--output", "found.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "found.partial.csv").read_text().splitlines() == expected.splitlines()[:11]


def test_a_line_break_in_a_name_stays_in_its_row(workshop):
    names = [shutil.copy(workshop.data / "photo/tench/0.png", f"a{mark}b.png") for mark in ("\n", "\r")]
    printed = invoke("predict", workshop.saved_model, *names).stdout_bytes.decode()
    assert [row["path"] for row in csv.DictReader(io.StringIO(printed, newline=""))] == names


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_predict_prints_a_name_that_is_not_utf_8_as_it_is(workshop, tmp_path):
    file = shutil.copy(workshop.data / "photo/tench/0.png", tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert b"caf\xe9.png,tench," in invoke("predict", workshop.saved_model, file).stdout_bytes


@pytest.fixture
def labelled(workshop, tmp_path):
    """Two tenches are filed as goldfish, and there is a class that the model lacks."""
    folder = shutil.copytree(workshop.data / "photo", tmp_path / "labelled")
    for number in (0, 1):
        (folder / f"tench/{number}.png").rename(folder / f"goldfish/wrong-{number}.png")
    shutil.copytree(workshop.data / "sketch/ostrich", folder / "zebra")
    return folder


def test_evaluate_counts_each_class_and_unknown_ones_apart(workshop, labelled):
    card = json.loads(invoke("evaluate", workshop.saved_model, labelled, "--json").stdout)
    assert (card["images"], card["accuracy"]) == (42, pytest.approx(100 * 40 / 42))
    assert card["interval"][0] < card["accuracy"] < card["interval"][1]
    assert card["balanced_accuracy"] == pytest.approx(100 * (14 / 16 + 2) / 3)
    assert list(card["classes"]) == list(CLASSES)
    assert card["confusion"]["goldfish"] == {"goldfish": 14, "tench": 2}
    assert sorted(os.path.split(one["path"])[1] for one in card["mistakes"]) == ["wrong-0.png", "wrong-1.png"]
    assert card["unknown_classes"]["zebra"]["images"] == 14
    printed = invoke("evaluate", workshop.saved_model, labelled).stdout
    for part in ("Accuracy: 95.2% on 42 images", "Confusion matrix", "wrong-1.png", "that the model lacks"):
        assert part in printed


def test_evaluate_reads_a_table_a_single_class_and_several_domains(workshop, tmp_path):
    images = shutil.copytree(workshop.data / "photo/tench", tmp_path / "set/images")
    (tmp_path / "set/labels.csv").write_text("id,label\n" + "".join(f"{n},Tench\n" for n in range(14)))
    card = json.loads(invoke("evaluate", workshop.saved_model, images.parent, "--json").stdout)
    assert (card["images"], card["accuracy"], list(card["classes"])) == (14, 100, ["tench"])
    card = json.loads(invoke("evaluate", workshop.saved_model, workshop.data, "--json").stdout)
    assert {name: one["images"] for name, one in card["domains"].items()} == {"photo": 42, "sketch": 42}


def test_evaluate_refuses_data_without_any_of_the_models_classes(workshop, tmp_path):
    for name, own in (("cat", "tench"), ("dog", "ostrich")):
        shutil.copytree(workshop.data / "photo" / own, tmp_path / "pets" / name)
    with pytest.raises(InputError, match=r"none of these classes.*data\.relabel"):
        invoke("evaluate", workshop.saved_model, "pets")


def test_evaluate_scores_training_images_apart(workshop, labelled, tmp_path):
    seen = workshop.index.of_sources("train", "val")
    save(
        workshop.fit({"method": "linear_probe"}), CLASSES, tmp_path / "model", {}, seen=marks_of(seen.digests)
    )
    card = json.loads(invoke("evaluate", "model", labelled, "--json").stdout)
    assert (card["images"], card["seen"]["images"], card["only_seen"]) == (42 - len(seen), len(seen), False)
    assert card["accuracy"] * card["images"] + card["seen"]["accuracy"] * len(seen) == pytest.approx(4000)
    assert f"on {len(seen)} images that the model was trained" in invoke("evaluate", "model", labelled).stdout
    for file in seen.files():
        (tmp_path / "trained" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "trained" / file.parent.name)
    assert "say nothing about new ones" in invoke("evaluate", "model", "trained").stdout


def test_predict_knows_an_image_by_its_content_and_counts_the_rest(workshop, tmp_path):
    names = ["1.png", "2.png?w=640", "3.png_large", "img_4"]
    for name in names:
        shutil.copy(workshop.data / "photo/tench/0.png", tmp_path / name)
    (tmp_path / "index.html").write_text("<html>")
    result = invoke("predict", workshop.saved_model, ".")
    assert [row["path"] for row in rows_of(result)] == names
    assert "not images, and were not used: 1 (index.html)" in result.stderr
