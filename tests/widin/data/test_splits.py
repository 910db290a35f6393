from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from widin.data import DataConfig
from widin.data.splits import assign_splits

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
