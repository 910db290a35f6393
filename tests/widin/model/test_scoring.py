from dataclasses import replace

import pytest
import torch

from tests.support.datasets import make_dataset
from tests.support.detectors import Drawn
from tests.support.workshop import Recording, pipeline_in
from widin.core.errors import Diverged
from widin.core.stage import prefixed
from widin.data import DataConfig, ImageSet, build_index
from widin.encoders import load_image
from widin.model import scoring, towers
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
        score(workshop.memory, model, [replace(EvalSet.of(images), pictures=images)])[0]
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
    assert first.ids("detect") == second.ids("detect") != []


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


@pytest.mark.parametrize("runner", ["memory", "stored"])
def test_a_group_is_embedded_in_order(workshop, runner):
    tower, pictures = workshop.lab().tower, Drawn([(8, 8)] * 5)
    groups = [pictures], [pictures.take([4, 0]), pictures.take([2])]
    whole, some = embed(getattr(workshop, runner), tower, *groups)
    torch.testing.assert_close(whole["x"][[4, 0, 2]], some["x"])


def test_a_fine_tuned_tower_is_built_once_for_all_its_shards(workshop, tmp_path, monkeypatch):
    base, built = workshop.lab().tower, []
    weights = prefixed("tower", base.load().state_dict())
    first, second = (
        replace(base, tuned={name: one + shift for name, one in weights.items()}) for shift in (1, 2)
    )
    monkeypatch.setattr(towers, "load_image", lambda ref: built.append(ref) or load_image(ref))
    runner, pictures = pipeline_in(tmp_path), Drawn([(8, 8)] * 300)
    (one,) = embed(runner, first, [pictures])
    assert len(built) == 1
    (other,) = embed(runner, second, [pictures.take([0])])
    assert len(built) == 2
    assert not torch.equal(one["length"][:1], other["length"])


def test_scores_that_are_not_finite_are_refused(workshop):
    model = workshop.fit({"method": "zero_shot"})
    (member,) = model.members
    broken = replace(model, members=[replace(member, head=Head.sum([(torch.nan, member.head)]))])
    with pytest.raises(Diverged):
        score(workshop.memory, broken, [EvalSet(workshop.eval_set.pictures)])
