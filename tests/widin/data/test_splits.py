import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import as_advised, clinics, column_of, index_of, stand_ins, write_lines
from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.data.splits import assign_grouped_splits, assign_splits

CONFIG = DataConfig()


def split(count, official=None, config=CONFIG):
    return assign_splits([str(n) for n in range(count)], [0] * count, official or [None] * count, config)


@pytest.mark.parametrize(
    ("count", "sizes"), [(1, (1, 0, 0)), (2, (1, 1, 0)), (3, (1, 1, 1)), (60, (42, 9, 9))]
)
def test_sizes(count, sizes):
    assert tuple(split(count).count(name) for name in ("train", "val", "test")) == sizes


def test_validation_comes_out_of_official_training():
    splits = split(40, ["train"] * 20 + ["test"] * 20)
    assert (Counter(splits[:20]), splits[20:]) == ({"train": 17, "val": 3}, ["test"] * 20)
    official = ["train"] * 20 + ["val", "test"]
    assert split(22, official) == official


def test_a_copy_of_an_official_test_image_is_not_put_in_training():
    assert assign_splits(["a", "a", "b"], [0] * 3, ["test", None, None], CONFIG) == ["test", "test", "train"]


def test_one_changed_image_moves_at_most_two_others():
    digests = [str(n) for n in range(100)]
    before = split(100)
    for position in range(100):
        changed = [*digests[:position], f"new {position}", *digests[position + 1 :]]
        after = assign_splits(changed, [0] * 100, [None] * 100, CONFIG)
        assert sum(before[at] != after[at] for at in range(100) if at != position) <= 2


@given(st.lists(st.tuples(st.integers(0, 30).map(str), st.integers(0, 3)), min_size=1), st.randoms())
def test_copies_stay_together_in_any_order(images, random):
    def outcome():
        digests, labels = zip(*images, strict=True)
        return set(zip(digests, assign_splits(digests, labels, [None] * len(images), CONFIG), strict=True))

    first = outcome()
    random.shuffle(images)
    assert outcome() == first
    assert len(first) == len({digest for digest, _ in images})


IMAGES = st.tuples(st.integers(0, 60).map(str), st.integers(0, 3), st.none() | st.integers(0, 15).map(str))


@given(st.lists(IMAGES, min_size=1), st.randoms())
def test_groups_and_copies_stay_together_and_every_class_is_trained(images, random):
    def outcome():
        digests, labels, groups = zip(*images, strict=True)
        splits = assign_grouped_splits(digests, labels, [None] * len(images), groups, CONFIG)
        return set(zip(digests, labels, groups, splits, strict=True))

    rows = outcome()
    random.shuffle(images)
    assert outcome() == rows
    for column in (0, 2):
        pairs = {(row[column], row[3]) for row in rows if row[column] is not None}
        assert len(pairs) == len(dict(pairs))
    assert {row[1] for row in rows if row[3] == "train"} == {row[1] for row in rows}


def lesions(root, split=lambda lesion, view: "", folder=lambda lesion: "all"):
    rows = {
        f"{folder(lesion)}/{lesion}_{view}.png": f"{'ab'[lesion % 2]},L{lesion},{split(lesion, view)}"
        for lesion in range(40)
        for view in range(3)
    }
    stand_ins(root, rows)
    write_lines(root / "t.csv", ["path,label,lesion_id,split", *map(",".join, rows.items())])
    return root


def straddling(index):
    pairs = {(Path(path).stem.split("_")[0], split) for path, split in column_of(index, "split").items()}
    return len(pairs) - len(dict(pairs))


@pytest.mark.parametrize(
    "folder", [lambda lesion: "all", lambda lesion: "ab"[lesion % 2]], ids=["table", "folders"]
)
def test_a_group_column_keeps_each_lesion_in_one_split(tmp_path, folder):
    plain = index_of(lesions(tmp_path, folder=folder))
    assert (straddling(plain) > 0, plain.has_split_groups) == (True, False)
    grouped = as_advised(tmp_path, next(note for note in plain.notes if "columns.group" in note))
    assert (straddling(grouped), grouped.has_split_groups) == (0, True)
    assert grouped.counts() == {"source": {"train": 84, "val": 18, "test": 18}}
    assert grouped.select("source", "test").groups is None


def test_official_splits_that_share_a_group(tmp_path):
    keys = {"columns": {"group": "lesion_id"}}
    index = index_of(
        lesions(tmp_path, lambda lesion, view: "test" if lesion < 4 and not view else "train"), **keys
    )
    assert (straddling(index), index.counts()["source"]["test"], len(index.table)) == (0, 4, 112)
    assert any("Left out 8 images" in note for note in index.notes)
    with pytest.raises(InputError, match="do not keep each lesion_id in one split") as caught:
        index_of(lesions(tmp_path, lambda lesion, view: "train" if view else "test"), **keys)
    redrawn = as_advised(tmp_path, str(caught.value), **keys)
    assert (straddling(redrawn), len(redrawn.table)) == (0, 120)


def test_copies_of_training_images_are_counted_by_domain(tmp_path):
    stand_ins(
        tmp_path, [f"{top}/{label}/0.png" for top in ("a/train", "a/val", "a/test", "b") for label in "xy"]
    )
    for copy in ("a/test/x/1.png", "b/x/1.png", "b/x/2.png"):
        shutil.copy(tmp_path / "a/train/x/0.png", tmp_path / copy)
    assert index_of(tmp_path, source="a").copies_of_training() == {"a": 1, "b": 2}


def test_a_group_is_one_group_across_sources_and_targets(tmp_path):
    index = index_of(**clinics(tmp_path))
    assert (straddling(index), index.leaked) == (0, 0)
    assert all(min(index.counts()[source].values()) > 0 for source in "ab")
    assert index.counts()["c"]["test"] >= 8  # its own four patients
    assert any("images of the target 'c': their patient" in note for note in index.notes)


def test_identical_files_stay_together_across_sources(tmp_path):
    stand_ins(tmp_path, [f"{domain}/{label}/{n}.png" for domain in "ab" for label in "xy" for n in range(20)])
    for n in range(20):
        shutil.copy(tmp_path / f"a/x/{n}.png", tmp_path / f"b/x/copy{n}.png")
    config = DataConfig(root=tmp_path, source=["a", "b"])
    assert build_index(config, earlier="domains apart").leaked > 0
    table = build_index(config).table
    pairs = set(zip(table["digest"].to_pylist(), table["split"].to_pylist(), strict=True))
    assert len(pairs) == len(dict(pairs))


SOURCE = st.tuples(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6)), min_size=1), st.booleans())


@given(SOURCE, SOURCE)
def test_sources_that_share_nothing_are_split_as_each_would_be_alone(first, second):
    def rows(domain, images, has_test):
        return [
            (f"{domain}{n}", label, "test" if has_test and not n else None, f"{domain}{group}", domain)
            for n, (label, group) in enumerate(images)
        ]

    def outcomes(images):
        digests, labels, official, groups, domains = zip(*images, strict=True)
        plain = assign_splits(digests, labels, official, CONFIG, domains)
        return list(
            zip(plain, assign_grouped_splits(digests, labels, official, groups, CONFIG, domains), strict=True)
        )

    a, b = rows("a", *first), rows("b", *second)
    assert outcomes(a + b) == outcomes(a) + outcomes(b)
