from dataclasses import replace

import pytest
import torch

from tests.support.datasets import make_dataset
from tests.support.detectors import Drawn
from tests.support.workshop import Recording
from widin.core.errors import Diverged
from widin.data import DataConfig, ImageSet, build_index
from widin.evaluation.selection import eval_set_of
from widin.model import scoring
from widin.model.head import Head
from widin.model.scoring import EvalSet, score
from widin.model.towers import embed


def cropping_model(workshop, **settings):
    cropping = {"guide": "detector", "detector": workshop.owlvit, "top_k": 1, "margin": 0} | settings
    return workshop.fit({"method": "linear_probe", "cropping": cropping})


def test_true_labels_and_boxes_never_guide_a_crop(workshop, tmp_path):
    index = build_index(DataConfig(layout="cub", root=make_dataset("cub", tmp_path), targets=[]))
    shuffled = index.table
    for name in ("label", "box", "object_size"):
        column = shuffled[name].take(
            torch.randperm(len(shuffled), generator=torch.Generator().manual_seed(0)).numpy()
        )
        assert column != shuffled[name]
        shuffled = shuffled.set_column(shuffled.column_names.index(name), name, column)
    model = cropping_model(workshop)
    # Annotated pictures and no store, so that nothing but the scoring itself keeps them apart.
    true, false = (
        score(workshop.memory, model, [replace(eval_set_of(images), pictures=images)])[0]
        for images in (ImageSet(table, index.root) for table in (index.table, shuffled))
    )
    assert len(true.crops.boxes.unique(dim=0)) > 1
    assert torch.equal(true.crops.boxes, false.crops.boxes)
    assert torch.equal(true.logits, false.logits)
    assert not torch.equal(true.loss, false.loss)


@pytest.mark.parametrize("change", [{"margin": 0.5}, {"top_k": 3}, {"augment": "multi_margin", "crops": 2}])
def test_other_crops_need_no_new_detection(workshop, change):
    first, second = Recording(workshop.stored), Recording(workshop.stored)
    (before,) = score(first, cropping_model(workshop), [workshop.eval_set])
    (after,) = score(second, cropping_model(workshop, **change), [workshop.eval_set])
    assert not torch.equal(before.logits, after.logits)
    assert first.keys("detect") == second.keys("detect") != []


def test_a_full_margin_is_the_whole_image(workshop):
    model = cropping_model(workshop, margin=1, top_k=3)
    (scores,) = score(workshop.stored, model, [workshop.eval_set])
    torch.testing.assert_close(scores.logits, workshop.logits(model).sort(descending=True).values)


def test_scores_do_not_depend_on_how_many_rows_go_at_once(workshop, monkeypatch):
    model = cropping_model(workshop, augment="random", crops=2)
    (expected,) = score(workshop.stored, model, [workshop.eval_set])
    monkeypatch.setattr(scoring, "ROWS_AT_ONCE", 5)
    (found,) = score(workshop.memory, model, [workshop.eval_set])
    torch.testing.assert_close((found.classes, found.loss), (expected.classes, expected.loss))


def test_shards_are_joined_in_order(workshop):
    tower, pictures, runner = workshop.lab().tower, Drawn([(8, 8)] * 130), Recording(workshop.memory)
    whole, ends = embed(runner, tower, [pictures], [pictures.take([0, 129])])
    assert len(runner.keys("embed")) == 3
    torch.testing.assert_close(whole["x"][[0, 129]], ends["x"])


def test_scores_that_are_not_finite_are_refused(workshop):
    model = workshop.fit({"method": "zero_shot"})
    broken = replace(model, head=Head.sum([(torch.nan, model.head)]))
    with pytest.raises(Diverged):
        score(workshop.memory, broken, [EvalSet(workshop.eval_set.pictures)])
