from statistics import fmean

import pytest
import torch

from widin.evaluation.selection import VAL, Selection
from widin.evaluation.steadiness import agreement
from widin.fitting.lab import Task
from widin.model.kinds.base import Evaluation
from widin.model.scores import mean_class_accuracy, percent
from widin.recipe.rules import RULES
from widin.recipe.sections import RestyleSettings

PLAIN = torch.eye(3)
SHIFTED = Selection(RULES["shifted_val"])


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


@pytest.mark.parametrize("classes", [2, 7])
def test_agreement_falls_with_noise_that_changes_no_answer(classes):
    plain = 20 * torch.eye(classes).repeat(10, 1)
    noise = torch.randn(plain.shape, generator=torch.Generator().manual_seed(0))
    assert (plain + 2 * noise).argmax(1).equal(plain.argmax(1))
    assert agreement(plain, plain + noise) > agreement(plain, plain + 2 * noise) + 0.005
    assert agreement(plain, plain[:1].expand_as(plain)) == pytest.approx(0, abs=1e-6)


def test_a_destroyed_view_scores_the_same_whether_it_falls_to_a_common_class_or_a_rare_one():
    labels = torch.tensor([0] * 9 + [2])
    for favourite in (0, 2):
        correct = labels == favourite
        destroyed = Evaluation(percent(correct), mean_class_accuracy(correct, labels), 1, {})
        assert SHIFTED.objective({VAL: Evaluation(90, 50, 1, {}), "edges": destroyed}) == 70


def test_shifted_val_is_accuracy_times_agreement_on_the_same_images(workshop):
    settings = RestyleSettings(select_images=5)
    eval_sets = SHIFTED.eval_sets(workshop.index, settings)
    assert list(eval_sets) == [VAL, *settings.select_families]
    assert {len(eval_set.pictures) for eval_set in eval_sets.values()} == {5}
    model = workshop.fit({"method": "class_means"})
    validation = SHIFTED.judge(workshop.stored, lambda _: model, Task(), eval_sets)
    restyled = [validation.metrics[f"{name}/class_accuracy"] for name in settings.select_families]
    accuracy = fmean([validation.metrics["val/accuracy"], *restyled])
    steadiness = fmean(validation.metrics[f"{name}/agreement"] for name in settings.select_families)
    assert 0 < steadiness < 1
    assert validation.objective == pytest.approx(accuracy * steadiness)


def test_a_style_cannot_both_train_and_choose():
    with pytest.raises(ValueError, match="both for training and for choosing: blur"):
        RestyleSettings(train_families=["blur"])
