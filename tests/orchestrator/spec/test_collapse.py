import pytest
import torch

import widin
from orchestrator.spec.collapse import as_failures, nothing_learnt
from orchestrator.storage.records import TrialRecord
from widin.model.scores import beats_guessing

pytestmark = pytest.mark.usefixtures("own_cache")


def trials(*accuracies):
    return [
        TrialRecord(
            number=number,
            params={},
            started=0,
            state="complete",
            objective=accuracy,
            loss=1,
            metrics={"val/accuracy": accuracy, "val/class_accuracy": accuracy},
        )
        for number, accuracy in enumerate(accuracies)
    ]


@pytest.mark.parametrize(
    ("sizes", "accuracy", "class_accuracy", "expected"),
    [
        ([30, 30, 30], 38, 38, False),
        ([30, 30, 30], 45, 45, True),
        ([95, 5], 95, 50, False),
        ([95, 5], 80, 85, True),
        ([1, 1], 100, 100, True),
        ([1, 1], 50, 50, False),
    ],
)
def test_luck_and_the_commonest_class_are_guessing(sizes, accuracy, class_accuracy, expected):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    assert beats_guessing(accuracy, class_accuracy, labels) == expected


def test_a_collapsed_trial_fails_where_another_learnt(workshop, tmp_path):
    plan, records = workshop.plan(tmp_path), trials(100 / 3, 50, 100)
    assert [(trial.number, trial.state) for trial in as_failures(plan, records)] == [(0, "failed")]
    assert nothing_learnt(plan, records) == []


def test_where_none_learnt_the_likely_cause_is_named(workshop, tmp_path):
    plan, records = workshop.plan(tmp_path, {"align.mode": "finetune"}), trials(100 / 3, 100 / 3)
    assert as_failures(plan, records) == []
    (warning,) = nothing_learnt(plan, records)
    assert warning.startswith("Nothing was learnt")
    assert "lower align.lr" in warning


def test_a_model_that_guesses_is_sure_of_nothing(workshop, tmp_path):
    files = workshop.eval_set.pictures.files()
    assert widin.load(workshop.saved_model).is_sure(files).any()
    guessing = workshop.save_calibrated(tmp_path, {"method": "zero_shot"})
    assert not widin.load(guessing).is_sure(files).any()
