import numpy as np
import pytest
import torch
from PIL import Image

import widin
from widin.core.errors import InputError
from widin.core.intervals import accuracy_interval, images_worth
from widin.evaluation.calibrating import calibration_error
from widin.model.calibrating import fit_temperature
from widin.model.scores import Scores


def scores_of(logits):
    values, classes = logits.sort(descending=True)
    return Scores(classes=classes, logits=values, confidence=values.softmax(1)[:, 0])


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_temperature_undoes_any_scale(scale):
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4000, 5, generator=random)
    labels = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]
    assert fit_temperature([scores_of(scale * logits)] * 2, labels) == pytest.approx(scale, rel=0.05)


def test_a_few_images_without_a_mistake_do_not_give_certainty():
    logits, labels = torch.tensor([[1.0, 0.0]] * 18), torch.zeros(18, dtype=torch.long)
    temperature = fit_temperature([scores_of(logits)] * 2, labels)
    assert (logits[0] / temperature).softmax(0)[0].item() == pytest.approx(19 / 20, abs=1e-3)


def test_a_few_images_with_mistakes_get_scores_as_high_as_their_accuracy():
    # Half are beyond doubt, and the others are right four times in five.
    logits = torch.tensor([[30.0, 0.0]] * 10 + [[1.0, 0.0]] * 10)
    labels = torch.tensor([0] * 18 + [1] * 2)
    temperature = fit_temperature([scores_of(logits)] * 2, labels)
    assert (logits[-1] / temperature).softmax(0)[0].item() == pytest.approx(0.8, abs=1e-3)


def test_the_calibration_error_is_the_weighted_gap_over_bins():
    confidence = torch.tensor([0.9] * 10 + [0.5] * 30)
    correct = torch.tensor([True] * 6 + [False] * 4 + [True] * 18 + [False] * 12)
    assert calibration_error(confidence, correct) == pytest.approx(0.25 * 0.3 + 0.75 * 0.1)


def test_source_images_are_sure_and_strangers_are_not(workshop):
    classifier, known = widin.load(workshop.saved_model, "cpu"), workshop.eval_set.pictures.files()
    strangers = [Image.new("RGB", (32, 32), colour) for colour in ("white", "black", "yellow", "magenta")]
    assert classifier.is_sure(known).mean() >= 0.85
    assert not classifier.is_sure(strangers).any()
    assert classifier.is_sure(strangers, min_score=0, max_distance=np.inf).all()
    assert not classifier.is_sure(known, min_score=1).any()
    with pytest.raises(InputError, match="nan"):
        classifier.is_sure(known, min_score=np.nan)


def test_wilsons_interval():
    """The first is Newcombe's example (Statistics in Medicine, 1998)."""
    assert accuracy_interval(100 * 81 / 263, 263) == pytest.approx((25.53, 36.62), abs=0.01)
    assert accuracy_interval(100, 19) == pytest.approx((83.18, 100), abs=0.01)
    assert images_worth([50, 50]) == pytest.approx(100)
    assert images_worth([3, 300]) < 12
