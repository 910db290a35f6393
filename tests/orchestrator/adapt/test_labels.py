import json
import shutil

import pytest

from orchestrator.adapt.images import read_images
from orchestrator.adapt.labels import NO_CLASS, read_labels
from tests.support.datasets import picture, save
from widin.core.errors import InputError
from widin.data import DataConfig

CLASSES, NAMES = ["cat", "Snowy_Owl", "007", "NA"], ["house cat", "snowy owl", "agent", "sodium"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for number, name in enumerate("abc"):
        save(picture("cat", "shop", number), tmp_path / f"new/{name}.png")
    shutil.copy(tmp_path / "new/a.png", tmp_path / "new/copy.png")
    (tmp_path / "new/broken.png").write_text("no picture")

    def labels(text, name="labels.csv", **settings):
        images = read_images([tmp_path / "new"], None, lambda done, total: None)
        (tmp_path / name).write_text(text)
        found = read_labels([tmp_path / name], images, CLASSES, NAMES, DataConfig(**settings))
        return [found.given.get(images.digests[f"{name}.png"]) for name in "abc"], [
            *images.notes,
            *found.notes,
        ]

    return labels


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("path,label,guess\nnew/a.png,cat,007\nnew/b.png,,cat\nnew/c.png,Snowy_Owl,cat\n", "labels.csv"),
        ("file;class\na.png; Cat \nc.png;snowy owl\n", "labels.csv"),
        ("path\tlabel\nC:\\old\\new\\a.png\thouse cat\nC:\\old\\new\\c.png\tSnowy-Owl\n", "labels.tsv"),
        (
            json.dumps([{"image": "copy.png", "label": "cat"}, {"image": "c.png", "label": "Snowy_Owl"}]),
            "labels.json",
        ),
    ],
)
def test_tables_as_people_save_them_give_the_same_labels(read, text, name):
    assert read(text, name)[0] == ["cat", None, "Snowy_Owl"]


def test_names_that_a_spreadsheet_or_a_reader_would_change_are_still_their_classes(read):
    assert read("path,label\na.png,7\nb.png,NA\nc.png,None of these\n")[0] == ["007", "NA", NO_CLASS]


def test_a_label_that_is_no_class_is_named_with_its_line_and_can_be_mapped(read):
    table = "path,label\na.png,cat\nb.png,catt\nc.png,yak\n"
    with pytest.raises(InputError, match=r"line 3: 'catt' is no class.*Did you mean 'cat'.*yak"):
        read(table)
    assert read(table, relabel={"catt": "cat", "yak": None})[0] == ["cat", "cat", NO_CLASS]


def test_two_labels_for_one_picture_are_refused(read):
    with pytest.raises(InputError, match=r"line 3.*'NA'.*'cat'.*line 2"):
        read("path,label\na.png,cat\ncopy.png,NA\n")


def test_whatever_is_not_used_is_named(read):
    notes = " ".join(read("path,label,weight\na.png,cat,1\nb.png,cat,2\ngone.png,cat,1\n")[1])
    assert all(part in notes for part in ("broken.png", "gone.png", "weight", "1 file(s) are copies"))
    assert "has a label yet" in read("path,label\na.png,\nb.png,\n")[1][-1]
