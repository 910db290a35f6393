import json

import pytest

from widin.core.errors import InputError
from widin.data import class_key
from widin.data.names import prompt_names


def test_spellings_of_one_class_share_a_key():
    spellings = ["Black-footed Albatross", "black_footed_albatross", " BLACK  FOOTED\u00a0albatross"]
    assert {class_key(name) for name in spellings} == {class_key("BlackfootedAlbatross")}
    assert class_key("caf\u00e9") == class_key("Cafe\u0301")


@pytest.mark.parametrize(("one", "other"), [("-1", "1"), ("1-12", "11-2"), ("A-", "A"), ("C++", "C")])
def test_signs_and_digits_keep_classes_apart(one, other):
    assert class_key(one) != class_key(other)


def test_labels_are_tidied():
    labels = ["001.Black_footed_Albatross", "n02086240-Shih-Tzu", "4_wheel_drive", "1.5_litre", "猫"]
    tidy = ["Black footed Albatross", "Shih-Tzu", "4 wheel drive", "1.5 litre", "猫"]
    assert prompt_names(labels, None, None) == tidy


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.json", '\ufeff{"0": "sea lion", "7": "other"}'),
        ("names.json", '["sea lion"]'),
        ("names.json", '[{"id": 0, "name": "sea lion"}]'),
        ("names.txt", "0 sea lion\r\n\r\n"),
        ("names.csv", "Label;Name\n0;sea lion\n"),
    ],
)
def test_names_from_a_file(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert prompt_names(["0", "a_b"], tmp_path / name, None) == ["sea lion", "a b"]
    with pytest.raises(InputError, match="names none of the classes"):
        prompt_names(["x", "y"], tmp_path / name, None)


def test_the_spec_outranks_the_names_in_the_root(tmp_path):
    (tmp_path / "classnames.txt").write_text("a_a first\nb second\n")
    assert prompt_names(["a_a", "b"], {"A A": "mine"}, tmp_path) == ["mine", "second"]


def test_inaturalist_species_are_named(real_data):
    folder = real_data / "index/inaturalist18"
    names = prompt_names([str(number) for number in range(8142)], None, folder)
    assert names == [item["name"] for item in json.loads((folder / "categories.json").read_text())]


@pytest.mark.slow
def test_wordnet_ids_get_imagenets_names():
    assert prompt_names(["n01440764", "n15075141"], None, None) == ["tench", "toilet paper"]


CLASSES = ["baseball", "baseball_bat", "house"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classnames.txt", "baseball\nbaseball bat\nhouse\nhouse plant\n"),
        ("classnames.txt", "baseball bat\nhouse plant\n"),
        ("classnames.txt", "ant\nbee\nhouse plant\n"),
        ("classnames.txt", "0 baseball\n"),
        ("classnames.txt", "\0"),
        ("categories.json", '{"baseball": 0, "house": 1}'),
        ("categories.json", "{"),
    ],
)
def test_a_stray_file_in_the_root_changes_nothing(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    notes = []
    assert prompt_names(CLASSES, None, tmp_path, notes) == ["baseball", "baseball bat", "house"]
    assert prompt_names(CLASSES, {"house": "home"}, tmp_path, notes) == ["baseball", "baseball bat", "home"]
    assert notes == []
    with pytest.raises(InputError, match=name):
        prompt_names(CLASSES, tmp_path / name, None)


def test_a_found_file_is_noted_even_beside_a_stray_one(tmp_path):
    (tmp_path / "classnames.txt").write_text("house\n")
    (tmp_path / "categories.json").write_text('{"house": "home", "owl": "bird"}')
    notes = []
    assert prompt_names(CLASSES, None, tmp_path, notes)[2] == "home"
    assert notes == ["Prompts take the names of 1 of the classes from categories.json."]
