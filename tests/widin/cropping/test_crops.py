import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.detectors import Drawn
from widin.cropping import Cropped, CroppingConfig, plan_crops, refine, top_classes

DETECTIONS = {
    "sizes": torch.tensor([[80, 40], [80, 40]]),
    "boxes": torch.tensor([[[0, 0, 0.25, 0.25], [0.5, 0.5, 0.75, 1], [0.25, 0, 1, 1]]] * 2).half(),
    "scores": torch.tensor([[0.2, 0.3, 0.9], [0.001, 0.002, 0.9]]),
}
FIRST_TWO = torch.tensor([[0, 1], [0, 1]])
BOXES = torch.tensor([[[0, 0, 9, 9], [1, 2, 30, 20], [5, 5, 6, 6]]] * 4) + torch.arange(4)[:, None, None]


def guided(**values):
    return CroppingConfig(guide="detector", **values)


def test_the_best_box_among_the_candidates_is_primary_and_no_image_is_decoded():
    pictures = Drawn([(80, 40)] * 2)
    plan = plan_crops(guided(augment="random"), pictures, DETECTIONS, FIRST_TWO)
    assert plan.primary[0].tolist() == [40, 20, 60, 40]
    assert pictures.decoded == []


@pytest.mark.parametrize(("min_score", "expected"), [(0.1, [0, 0, 60, 40]), (0.25, [40, 20, 60, 40])])
def test_the_union_spans_the_usable_boxes(min_score, expected):
    config = guided(primary="union", min_score=min_score)
    assert plan_crops(config, Drawn([(80, 40)] * 2), DETECTIONS, FIRST_TWO).primary[0].tolist() == expected


@pytest.mark.parametrize("augment", ["none", "random", "multi_margin"])
def test_without_a_usable_box_the_whole_image_is_used_and_counted(augment):
    plan = plan_crops(guided(augment=augment), Drawn([(80, 40)] * 2), DETECTIONS, FIRST_TWO)
    assert plan.found.tolist() == [True, False]
    assert plan.primary[1].tolist() == [0, 0, 80, 40]
    assert plan.boxes[1].unique(dim=0).tolist() == [[0, 0, 80, 40]]


def test_random_crops_follow_the_image_and_the_seed_not_the_batch():
    pictures, config = Drawn([(300, 200)] * 3), CroppingConfig(augment="random")
    boxes = plan_crops(config, pictures, None, None).boxes
    assert torch.equal(plan_crops(config, pictures.take([2, 0]), None, None).boxes, boxes[[2, 0]])
    assert not torch.equal(boxes[0], boxes[1])
    assert not torch.equal(
        plan_crops(CroppingConfig(augment="random", seed=1), pictures, None, None).boxes, boxes
    )


def test_no_pictures_give_an_empty_plan():
    none = {name: values[:0] for name, values in DETECTIONS.items()}
    assert plan_crops(guided(augment="random"), Drawn([]), none, FIRST_TWO[:0]).boxes.shape == (0, 11, 4)
    assert plan_crops(CroppingConfig(guide="center"), Drawn([]), None, None).boxes.shape == (0, 1, 4)


def test_detections_of_other_pictures_are_refused():
    with pytest.raises(ValueError, match="2 detections were given for 1"):
        plan_crops(guided(), Drawn([(80, 40)]), DETECTIONS, FIRST_TWO[:1])


@pytest.mark.parametrize("threads", [1, 4])
def test_crops_are_image_major_and_each_image_is_decoded_once(threads):
    pictures = Drawn([(40, 30)] * 4)
    cropped = Cropped(pictures, BOXES)
    with ThreadPoolExecutor(threads) as pool:
        crops = list(pool.map(cropped.__getitem__, range(len(cropped))))
    assert sorted(pictures.decoded) == [0, 1, 2, 3]
    assert crops == [pictures[n].crop(BOXES[n, k].tolist()) for n in range(4) for k in range(3)]


def test_any_selection_of_crops_survives_pickling():
    cropped = Cropped(Drawn([(40, 30)] * 4), BOXES)
    part = cropped.take([10, 1, 2, 10, 5]).take([0, 2, 3, 4])
    expected = [cropped[i] for i in (10, 2, 10, 5)]
    assert list(part) == expected
    assert list(pickle.loads(pickle.dumps(part))) == expected
    assert len(cropped.take([])) == 0


def test_the_fingerprint_covers_the_pictures_and_the_boxes():
    pictures = Drawn([(40, 30)] * 4)
    cropped = Cropped(pictures, BOXES)
    assert cropped.take([3, 4, 5]).fingerprint == Cropped(pictures.take([1]), BOXES[1:2]).fingerprint
    assert cropped.fingerprint != Cropped(pictures, BOXES + 1).fingerprint
    assert cropped.fingerprint != Cropped(pictures.take([1, 0, 2, 3]), BOXES).fingerprint


def test_only_a_candidate_can_win_but_the_baselines_choose_among_all():
    whole = torch.tensor([[4.0, 3, 1, 2]])
    crops = torch.tensor([[[5.0, 4, 9, 0], [-1, 2, 9, 0]]])
    assert refine(whole, crops, guided(top_k=2)).argsort(descending=True).tolist() == [[1, 0, 3, 2]]
    assert refine(whole, crops, guided(top_k=2, pool="max")).argmax() == 0
    for config in (
        guided(top_k=5),
        CroppingConfig(guide="center", top_k=2),
        CroppingConfig(augment="random"),
    ):
        assert refine(whole, crops, config).tolist() == [[2, 3, 9, 0]]


@given(st.integers(0, 10_000), st.integers(1, 7), st.sampled_from([0.01, 1, 100]))
def test_the_other_classes_keep_their_order_below_the_candidates(seed, top_k, scale):
    generator, config = torch.Generator().manual_seed(seed), guided(top_k=top_k)
    whole = torch.randint(-4, 4, (3, 8), generator=generator) * float(scale)  # many ties
    crops = torch.randn(3, 2, 8, generator=generator) * scale
    refined, candidates = refine(whole, crops, config), top_classes(whole, config)
    before, after = (logits.argsort(dim=1, descending=True, stable=True) for logits in (whole, refined))
    assert torch.equal(after[:, top_k:], before[:, top_k:])
    assert torch.equal(refined.gather(1, candidates), crops.mean(1).gather(1, candidates))


def test_a_crop_of_the_whole_image_changes_nothing_and_ruled_out_classes_stay_finite():
    whole = torch.tensor([[4.0, 3, 1, 2], [1, -torch.inf, -torch.inf, -torch.inf]])
    refined = refine(whole, whole[:, None], guided(top_k=2))
    assert refined.isfinite().all()
    assert torch.allclose(refined.softmax(1), whole.softmax(1), atol=1e-4)
