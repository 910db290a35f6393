from statistics import fmean

import pytest
import torch

from widin.sections import RestyleSettings
from widin.selection import RULES, VAL
from widin.steadiness import agreement

PLAIN = torch.eye(3)


def test_agreement_by_hand():
    assert agreement(PLAIN, PLAIN) == pytest.approx(1)
    assert agreement(PLAIN, PLAIN.roll(1, 1)) == pytest.approx(-0.5)
    assert agreement(PLAIN, PLAIN[[0, 2, 1]]) == pytest.approx(0, abs=1e-6)


def test_agreement_ignores_the_scale_of_the_logits_and_a_standing_bias():
    plain, change = torch.randn(2, 40, 5, generator=torch.Generator().manual_seed(0))
    bias = torch.tensor([50.0, 0, 0, 0, 0])
    expected = agreement(plain, plain + change).item()
    assert agreement(9 * plain + bias, 9 * (plain + change) + bias) == pytest.approx(expected, abs=1e-5)


def test_a_view_that_destroys_the_class_adds_nothing_whatever_is_predicted_on_it():
    for favourite in PLAIN:
        assert agreement(PLAIN, favourite.expand(3, 3)) == pytest.approx(0, abs=1e-6)


def test_shifted_val_is_accuracy_times_agreement_on_the_same_images(workshop):
    rule, settings = RULES["shifted_val"], RestyleSettings(select_images=5)
    exams = rule.exams(workshop.index, settings)
    assert list(exams) == [VAL, *settings.select_families]
    assert {len(exam.pictures) for exam in exams.values()} == {5}
    judgement = rule.judge(workshop.stored, workshop.fit({"method": "class_means"}), exams)
    accuracy = fmean(judgement.metrics[f"{name}/accuracy"] for name in exams)
    steadiness = fmean(judgement.metrics[f"{name}/agreement"] for name in settings.select_families)
    assert 0 < steadiness < 1
    assert judgement.objective == pytest.approx(accuracy * steadiness)


def test_a_style_cannot_both_train_and_choose():
    with pytest.raises(ValueError, match="both for training and for choosing: blur"):
        RestyleSettings(train_families=["blur"])
