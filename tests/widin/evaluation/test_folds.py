from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from widin.evaluation import folds as folds_module
from widin.evaluation.folds import folds_of
from widin.evaluation.mixing import moved_on_evidence
from widin.evaluation.selection import Selection
from widin.fitting.lab import training_views
from widin.methods.ensemble import Ensemble
from widin.recipe.rules import RULES
from widin.recipe.sections import RestyleSettings

VIEWS = RestyleSettings(train_views=2, train_families=["camera"])


@pytest.fixture
def selection(workshop):
    return Selection(RULES["cross_val"], folds=folds_of(workshop.index, VIEWS))


def held_out(fold):
    return fold.looks[0].pictures.digests


def test_each_training_and_validation_image_is_judged_once_by_a_model_without_it(workshop, selection):
    known = workshop.index.of_sources("train", "val").digests
    assert len(selection.folds) == 5
    assert sorted(digest for fold in selection.folds for digest in held_out(fold)) == sorted(known)
    for fold in selection.folds:
        assert sorted(fold.train.digests + held_out(fold)) == sorted(known)
        assert set(fold.train.labels) == {0, 1, 2}


def test_the_views_that_judge_are_those_that_other_folds_train_on(workshop, selection):
    trained = training_views(workshop.index.of_sources("train", "val"), VIEWS)
    judged = {
        digest for fold in selection.folds for look in fold.looks[1:] for digest in look.pictures.digests
    }
    assert judged == {digest for view in trained for digest in view.digests}


def test_a_group_stays_in_one_fold_and_a_class_of_one_group_always_trains(workshop):
    table = workshop.index.table
    groups = [f"{label}-{at % 3 * bool(label)}" for at, label in enumerate(table["label"].to_pylist())]
    group_of = dict(zip(table["digest"].to_pylist(), groups, strict=True))
    spelt = [f"{'pP'[at % 2]}{group}" for at, group in enumerate(groups)]
    table = table.set_column(table.column_names.index("split_group"), "split_group", pa.array(spelt))
    folds = folds_of(replace(workshop.index, table=table), VIEWS)
    assert len(folds) == 5
    for fold in folds:
        assert {*map(group_of.get, held_out(fold))}.isdisjoint(map(group_of.get, fold.train.digests))
        assert 0 not in fold.looks[0].labels


def test_large_data_get_one_fold_and_a_limited_number_of_views(workshop, monkeypatch):
    monkeypatch.setattr(folds_module, "MOST_JUDGED", 6)
    (fold,) = folds_of(workshop.index, VIEWS)
    assert len(held_out(fold)) == 6
    lab = workshop.lab({"restyle": {"train_views": 2, "train_images": 6, "train_families": ["camera"]}})
    train, views = lab.task.train, training_views(lab.task.train, lab.recipe.restyle)
    label_of = dict(zip(train.digests, train.labels, strict=True))
    assert len(lab.embeddings["x"]) == lab.rows == len(train) + 12
    assert lab.labels[len(train) :].tolist() == [
        label_of[seen] for view in views for seen in view.pictures.digests
    ]


def test_a_model_that_learns_by_heart_gains_nothing(workshop):
    table = workshop.index.table
    noise = pa.array([int(digest, 16) % 3 for digest in table["digest"].to_pylist()])
    index = replace(workshop.index, table=table.set_column(table.column_names.index("label"), "label", noise))
    recipe = workshop.recipe({"method": "ridge", "ridge.penalty": 1e-4})
    objectives = [
        Selection(RULES["cross_val"], folds=folds_of(labelled, recipe.restyle))
        .judge(
            workshop.stored,
            lambda task: Ensemble(recipe, task).fit(workshop.stored),
            workshop.task(recipe),
            {},
        )
        .objective
        for labelled in (index, workshop.index)
    ]
    assert objectives[0] < 60 < 90 < objectives[1]


def right_on(images):
    return (torch.arange(100) < images) / 100


@pytest.mark.parametrize(
    ("mixed", "most", "expected"),
    [(86, 2, [0.2, 0.8]), (85, 2, [0.5, 0.5]), (86, 1, [0, 1]), (60, 1, [1, 0])],
)
def test_weights_move_only_while_the_mix_loses_by_more_than_noise(mixed, most, expected):
    def judge(weights):
        return right_on(90 if weights[0] >= 0.5 else mixed)

    assert moved_on_evidence([0.25, 1], [right_on(90), right_on(50)], most, judge) == expected


def test_weights_move_to_the_nearest_mix_that_is_about_as_good_as_the_best_mix():
    by_share = {0.2: 80, 0.333: 88, 0.5: 90, 0.667: 85, 0.8: 82}
    alone = [right_on(80), right_on(70)]
    assert moved_on_evidence([0.25, 1], alone, 2, lambda mix: right_on(by_share[mix[0]])) == [0.333, 0.667]


def test_a_lead_counts_for_less_where_two_mixes_miss_different_images():
    alone = [right_on(90), right_on(50)]
    assert moved_on_evidence([0.25, 1], alone, 2, lambda mix: right_on(85).flip(0)) == [0.2, 0.8]


def test_a_mix_that_saturates_the_source_stands():
    def first(images):
        return (torch.arange(1000) < images) / 1000

    alone = [first(1000), first(500)]
    assert moved_on_evidence([0.25, 1], alone, 2, lambda mix: first(975)) == [0.2, 0.8]
    assert moved_on_evidence([0.25, 1], alone, 2, lambda mix: first(965)) == [0.8, 0.2]
