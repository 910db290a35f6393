"""Which folders are read as domains, splits and classes."""

from itertools import product

import pytest
from pydantic import ValidationError

from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.data.layouts import folders

LEVELS = {"d": ("photo", "sketch"), "s": ("train", "test"), "c": ("mug", "pen"), "x": ("day1", "day2")}


def plant(root, *shapes):
    """Returns each file's true (domain, class, split). `{x}` is a level that means nothing."""
    truth = {}
    for shape, (d, s, c, x) in product(shapes, product(*LEVELS.values())):
        path = shape.format(d=d, s=s, c=c, x=x) + "/0.png"
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
        truth[path] = (d if "{d}" in shape else "photo", c, s if "{s}" in shape else None)
    return truth


def read(root, **keys):
    listing = folders.read(DataConfig(root=root, **keys))
    return {entry.path: (entry.domain, entry.label, entry.split) for entry in listing.entries}, listing.notes


@pytest.mark.parametrize(
    "shape",
    [
        "set/{s}/{d}/{c}",
        "set/set/{d}/{c}",
        "a/b/{d}/{s}/{c}",
        "{d}/images/{c}",
        "{d}/JPEGImages/{c}",
        "{d}/{d}/{s}/{c}",
        "{d}/raw/{s}/{c}",
        "{d}/{s}/{s}/{c}",
        "{s}/{d}/{c}/images",
    ],
)
@pytest.mark.parametrize("source", ["photo", None])
def test_lone_folders_around_domains_are_unwrapped(tmp_path, shape, source):
    truth = plant(tmp_path, shape)
    assert read(tmp_path, source=source) == (truth, [])


@pytest.mark.parametrize(
    "shape", ["set/images/{c}", "{s}/{c}/images", "{s}/{s}/{c}", "{s}/images/{c}", "{c}/{c}"]
)
def test_lone_folders_in_one_domain_are_unwrapped(tmp_path, shape):
    truth = plant(tmp_path, shape)
    assert read(tmp_path, source="photo") == (truth, [])


@pytest.mark.parametrize("unlabelled", ["val/images", "test", "test/test"])
def test_a_split_without_classes_is_left_out(tmp_path, unlabelled):
    plant(tmp_path, "train/{c}/images", unlabelled)
    found, notes = read(tmp_path)
    assert set(found.values()) == {("source", "mug", "train"), ("source", "pen", "train")}
    assert notes == [f"Images in no class folder were left out: {unlabelled}/0.png."]


@pytest.mark.parametrize(
    ("shapes", "source", "cause"),
    [
        (["train/{c}", "test1"], None, r"splits \(train\), but has images in test1"),
        (["train/{c}", "test1"], "photo", r"splits \(train\), but has images in test1"),
        (["photo/train/{c}", "photo/eval/{c}"], None, "photo/ seems to hold splits.*images in eval"),
        (["photo/train/{c}", "photo/eval/{c}"], "photo", "photo/ seems to hold splits.*images in eval"),
        (["{d}/{s}_set/{c}"], "photo", "images in test_set, train_set"),
        (["photo/{c}", "misc"], None, "subfolders in photo/ and none in misc/"),
        (["set/photo/{c}", "set/misc"], "mine", "subfolders in set/photo/ and none in set/misc/"),
        (["{c}/{x}"], None, "one of: mug, pen"),
        (["{c}/{x}"], "mine", "no domain 'mine'"),
    ],
)
def test_a_tree_with_two_readings_is_refused(tmp_path, shapes, source, cause):
    plant(tmp_path, *shapes)
    with pytest.raises(InputError, match=cause + r".*data\.levels"):
        build_index(DataConfig(root=tmp_path, source=source))


def test_the_source_settles_which_folders_are_domains(tmp_path):
    plant(tmp_path, "train/{c}", "eval/{c}", "misc")
    found, notes = read(tmp_path, source="train")
    assert set(found.values()) == set(product(("train", "eval"), LEVELS["c"], [None]))
    assert notes == ["Images in no class folder were left out: misc/0.png."]


def test_classes_with_subfolders_are_noted(tmp_path):
    plant(tmp_path, "train/{x}", "bus", "car", "ship", "van")
    found, [note] = read(tmp_path)
    assert {label for _, label, _ in found.values()} == {"train", "bus", "car", "ship", "van"}
    assert "as one class, with its subfolders: train/." in note


@pytest.mark.parametrize(
    ("shape", "levels"),
    [
        ("{c}/{x}", "class"),
        ("{c}/{d}", "class domain"),
        ("{x}/{d}/{x}/{c}", "any domain any class"),
        ("seg_{s}/{c}/{x}", "split class"),
    ],
)
def test_stated_levels_replace_the_guess(tmp_path, shape, levels):
    truth = plant(tmp_path, shape)
    (tmp_path / "cover.png").touch()
    notes = ["Images in no class folder were left out: cover.png."]
    assert read(tmp_path, source="photo", levels=levels.split()) == (truth, notes)


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        ("split class", "'photo' is not a split"),
        ("domain", "must be the class"),
        ("domain any class", "Expected <root>/<domain>/<any>/<class>/<image>"),
        ("class class", "only one level can be the class"),
    ],
)
def test_levels_that_do_not_fit(tmp_path, levels, cause):
    plant(tmp_path, "{d}/{c}")
    with pytest.raises((InputError, ValidationError), match=cause):
        read(tmp_path, levels=levels.split())
