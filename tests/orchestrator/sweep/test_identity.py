import shutil

import pytest

from orchestrator.storage.records import SweepRecord
from orchestrator.sweep.identity import continued, new_record
from tests.support.datasets import picture
from tests.support.models import tiny_clip
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")

SEARCH = {"search.trials": 4, "search.space": {"head.lr": {"loguniform": [1e-4, 1e-2]}}, "head.epochs": 5}


@pytest.fixture
def start(workshop, tmp_path):
    """Stores a sweep's record, and gives a function that goes on with it under other settings."""

    def start(first=None):
        record = new_record(workshop.plan(tmp_path, SEARCH | (first or {})))
        stored = SweepRecord.model_validate_json(record.model_dump_json())

        def go_on(changes=None):
            plan = workshop.plan(tmp_path, SEARCH | (first or {}) | (changes or {}))
            return continued(stored, new_record(plan), plan)

        return stored, go_on

    return start


def copy_of(name, folder):
    return f"hf:{shutil.copytree(name.removeprefix('hf:'), folder)}"


def test_more_trials_and_other_resources_continue_the_sweep(start):
    stored, go_on = start()
    free = {"search.trials": 9, "search.concurrency": 2, "search.time_budget_minutes": 5, "compare.seeds": 1}
    record = go_on(free | {"resources.cpus_per_worker": 2, "projector.workers": 2, "head.lr": 1e-4})
    assert (record.id, record.started, record.trials) == (stored.id, stored.started, 9)


def test_moved_data_and_models_continue_the_sweep(start, workshop, tmp_path):
    stored, go_on = start()
    data = shutil.copytree(workshop.data, tmp_path / "moved")
    assert (
        go_on({"data.root": str(data), "encoders.image": copy_of(workshop.clip, tmp_path / "clip")}).id
        == stored.id
    )


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"head.lr": 0.5}, "head.lr: 0.0001 -> 0.5"),
        ({"head.epochs": 60}, "head.epochs: 5 -> 60"),
        ({"seed": 1}, "seed: 0 -> 1"),
        ({"search.select": "oracle"}, "search.select: source_val -> oracle"),
        ({"search.space": {"head.lr": {"loguniform": [1e-4, 1]}}}, "[0.0001, 0.01] -> [0.0001, 1.0]"),
        ({"search.space": {}}, "search.space.head.lr.loguniform: [0.0001, 0.01] -> (not set)"),
        ({"data.split_seed": 1}, "data.split_seed: 0 -> 1"),
        ({"data.targets": []}, "the images or labels of sketch: removed"),
        ({"data.class_names": {"tench": "fish"}}, "data.class_names: changed"),
    ],
)
def test_another_spec_is_refused_with_the_difference(start, change, difference):
    with pytest.raises(InputError, match="--set name=") as caught:
        start()[1](change)
    assert difference in str(caught.value)


def test_a_changed_image_is_refused(start, workshop, tmp_path):
    data = shutil.copytree(workshop.data, tmp_path / "data")
    _, go_on = start({"data.root": str(data)})
    picture("tench", "photo", 99).save(data / "photo/tench/0.png")
    with pytest.raises(InputError, match="images or labels of photo: changed"):
        go_on()


@pytest.mark.parametrize("searched", [False, True])
def test_changed_weights_are_refused(start, workshop, tmp_path, searched):
    name = tiny_clip(tmp_path / "clip", seed=1)
    choice = {"search.space": {"encoders.image": {"choice": [workshop.clip, name]}}}
    _, go_on = start(choice if searched else {"encoders.image": name})
    go_on()
    tiny_clip(tmp_path / "clip", seed=2)
    with pytest.raises(InputError, match=r"the contents of .*: changed"):
        go_on()


def test_workers_count_where_batch_norm_trains(start):
    _, go_on = start({"align": {"mode": "finetune", "batch_norm": "train"}})
    with pytest.raises(InputError, match=r"align\.workers: 1 -> 2"):
        go_on({"align.workers": 2})


def test_a_key_that_an_older_release_lacked_counts_only_when_it_is_set(start):
    stored, go_on = start()
    del stored.settings["head.adapter"]
    assert go_on().id == stored.id
    with pytest.raises(InputError, match=r"head\.adapter: \(not set\) -> True"):
        go_on({"head.adapter": True})


@pytest.mark.parametrize("wording", [{}, {"data.class_names": {"tench": "fish"}}])
def test_an_added_class_is_not_blamed_on_the_class_names(start, workshop, tmp_path, wording):
    data = shutil.copytree(workshop.data, tmp_path / "data")
    _, go_on = start({"data.root": str(data), "data.targets": [], **wording})
    (data / "photo/wren").mkdir()
    for number in range(8):
        picture("wren", "photo", number).save(data / f"photo/wren/{number}.png")
    with pytest.raises(InputError, match="the classes: one was added") as caught:
        go_on()
    assert "class_names" not in str(caught.value)
