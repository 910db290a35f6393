"""The geometry, as `plan_crops` puts it together."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.detectors import Drawn
from widin.cropping import CroppingConfig, geometry, plan_crops

shares = st.floats(0, 1)
sides = st.integers(1, 4) | st.integers(1, 400) | st.integers(1, 60_000)
sizes = st.tuples(sides, sides)
spans = st.tuples(shares, shares).map(sorted)
boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), spans, spans)
settings = st.fixed_dictionaries(
    {
        "guide": st.sampled_from(["detector", "center"]),
        "augment": st.sampled_from(["none", "random", "multi_margin"]),
        "primary": st.sampled_from(["best", "union"]),
        "square": st.booleans(),
        "margin": shares,
        "center_ratio": st.floats(0.001, 1),
        "random_side": st.tuples(st.floats(0.001, 1), st.just(1)),
        "crops": st.integers(1, 11),
    }
)


def plan(size, box, **values):
    detections = {"sizes": torch.tensor([size]), "boxes": torch.tensor([[box]]), "scores": torch.ones(1, 1)}
    config = CroppingConfig(**{"guide": "detector"} | values)
    return plan_crops(config, Drawn([size]), detections, torch.tensor([[0]]))


def contains(outer, inner):
    return bool((outer[..., :2] <= inner[..., :2]).all() and (outer[..., 2:] >= inner[..., 2:]).all())


@given(sizes, boxes, settings)
@example((1, 1), (0.6, 0.6, 0.7, 0.7), {"margin": 0})
@example((60_000, 1), (0.99999, 0.0, 1.0, 0.1), {"augment": "random"})
@example((2, 60_000), (0.0, 0.0, 1.0, 1.0), {"augment": "multi_margin"})
def test_a_crop_lies_inside_the_image_and_is_never_empty(size, box, values):
    planned = plan(size, box, **values)
    assert planned.boxes.shape == (1, CroppingConfig(**{"guide": "center"} | values).crops_per_image, 4)
    for found in (planned.primary, planned.boxes):
        assert found.dtype == torch.int64
        assert contains(torch.tensor([0, 0, *size]), found)
        assert (geometry.area(found) > 0).all()


@given(sizes, boxes, st.booleans())
def test_margin_one_is_the_whole_image(size, box, square):
    assert plan(size, box, margin=1, square=square).boxes.tolist() == [[[0, 0, *size]]]


@given(sizes, boxes)
def test_multi_margin_grows_from_the_box_to_the_whole_image(size, box):
    crops = plan(size, box, augment="multi_margin").boxes[0]
    assert torch.equal(crops[0], plan(size, box, margin=0).boxes[0, 0])
    assert crops[-1].tolist() == [0, 0, *size]
    # A box thinner than a pixel is widened to one, which the next crop need not cover.
    thick = (crops[:-1, 2:] - crops[:-1, :2] > 1).all(1)
    assert contains(crops[1:][thick], crops[:-1][thick])


@given(st.tuples(st.integers(20, 5000), st.integers(20, 5000)), shares)
def test_a_crop_holds_the_object_and_its_random_crops(size, margin):
    box = (0.1, 0.5, 0.4, 0.7)
    single = plan(size, box, margin=margin)
    assert contains(single.boxes, single.primary)
    assert contains(single.boxes, plan(size, box, margin=margin, augment="random").boxes)


@pytest.mark.parametrize(
    ("box", "values", "expected"),
    [
        ((0.4, 0.45, 0.6, 0.55), {"margin": 0, "square": False}, [80, 45, 120, 55]),
        ((0.4, 0.45, 0.6, 0.55), {"margin": 0}, [80, 30, 120, 70]),
        ((0.4, 0.45, 0.6, 0.55), {"margin": 0.2}, [64, 24, 136, 76]),
        ((0.4, 0.0, 0.6, 0.1), {"margin": 0}, [80, 0, 120, 40]),
        ((0.9, 0.5, 1.0, 1.0), {"margin": 0}, [150, 50, 200, 100]),
        ((0.1, 0.1, 0.7, 0.3), {"margin": 0}, [20, 0, 140, 100]),
        ((0.4, 0.0, 0.6, 0.1), {"margin": 0, "shift": False}, [80, 0, 120, 25]),
        ((0.0, 0.0, 0.1, 0.1), {"guide": "center", "center_ratio": 0.5}, [50, 25, 150, 75]),
    ],
)
def test_worked_examples(box, values, expected):
    assert plan((200, 100), box, **values).boxes.tolist() == [[expected]]


def test_unguided_random_crops_keep_the_stated_share_of_each_side():
    crops = plan_crops(CroppingConfig(augment="random", crops=200), Drawn([(1000, 500)]), None, None).boxes[0]
    kept = (crops[:, 2:] - crops[:, :2]) / torch.tensor([1000, 500])
    assert 0.898 <= kept.min() < 0.91
    assert 0.99 < kept.max() <= 1
    assert torch.allclose(kept[:, 0], kept[:, 1], atol=0.004)
    assert crops[:, 0].max() > 50
