import base64
import io
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from orchestrator.report.exhibits import crop_example, embedding_plot, worst_classes
from tests.support.sweeps import prediction_rows


def decode(thumbnail):
    return Image.open(io.BytesIO(base64.b64decode(thumbnail)))


def index_of(classes, targets):
    """An image's width tells its position."""
    pictures = [Image.new("RGB", (10 + position, 10)) for position in range(6)]
    return SimpleNamespace(classes=classes, sources=["photo"], targets=targets, select=lambda *_: pictures)


@pytest.mark.parametrize(("targets", "scored", "other"), [(["art"], "art", "photo"), ([], "photo", "art")])
def test_the_worst_classes_are_the_saved_models(targets, scored, other):
    labels, all_wrong = [0, 0, 1, 1, 8141, 8141], [5] * 6
    predictions = pa.concat_tables(
        [
            prediction_rows("best", 0, scored, labels, [0, 0, 1, 0, 1, 1]),
            prediction_rows("best", 1, scored, labels, all_wrong),
            prediction_rows("best", 0, other, labels, all_wrong),
            prediction_rows("probe", 0, scored, labels, all_wrong),
        ]
    )
    worst = worst_classes(index_of([f"c{n}" for n in range(8142)], targets), predictions)
    assert [(c.name, c.accuracy, c.images, c.confused_with) for c in worst] == [
        ("c8141", 0, 2, "c1"),
        ("c1", 50, 2, "c0"),
    ]
    assert [[decode(mistake.image).width - 10 for mistake in c.mistakes] for c in worst] == [[4, 5], [3]]


def test_images_lie_nearest_their_own_anchor():
    random = np.random.default_rng(0)
    anchors, labels = random.normal(size=(9, 16)), np.array([7, 2, 4] * 5)
    vectors = 30 * (anchors[labels] + random.normal(scale=0.05, size=(15, 16)))
    plot = embedding_plot(
        {"image": vectors, "narrow": vectors[:, :1]}, labels, ["d"] * 15, anchors, "abcdefghi"
    )
    assert [plot.classes[label] for label in plot.labels] == ["h", "c", "e"] * 5
    image = plot.kinds["image"]
    distances = np.linalg.norm(np.array(image.points)[:, None] - image.anchors, axis=2)
    assert distances.argmin(axis=1).tolist() == plot.labels
    assert (len(plot.kinds["narrow"].points), plot.kinds["narrow"].anchors) == (15, [])


def test_boxes_become_shares_of_the_image():
    example = crop_example(Image.new("L", (1000, 500)), "bird", (100, 100, 500, 600), None, [], [])
    assert (example.primary_box, example.crop_box) == ((0.1, 0.2, 0.5, 1), None)
    assert decode(example.image).size == (320, 160)


def test_the_examples_are_of_the_confusion_that_is_named():
    predictions = prediction_rows("best", 0, "art", [0] * 6, [1, 2, 2, 0, 2, 1])
    (worst,) = worst_classes(index_of(["a", "b", "c"], ["art"]), predictions)
    assert (worst.confused_with, [decode(shown.image).width - 10 for shown in worst.mistakes]) == (
        "c",
        [1, 2, 4],
    )
