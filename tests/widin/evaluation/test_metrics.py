from math import nan

import pytest
import torch

from widin.evaluation.metrics import by_class_frequency, by_group, by_object_size, top_k
from widin.model.scores import Scores


def marks(text):
    return torch.tensor([mark == "+" for mark in text])


def test_top_k_and_the_similarity_of_right_answers():
    logits = torch.tensor([30.0, 20, 90, 90, 90])[:, None] - torch.arange(10)
    scores = Scores(torch.arange(10).expand(5, -1), logits, torch.ones(5))
    figures = top_k(scores, torch.tensor([0, 0, 4, 5, 10]))
    assert figures == pytest.approx({"top-1": 40, "top-5": 60, "top-10": 80, "similarity": 25})


def test_no_similarity_without_a_right_answer():
    scores = Scores(torch.tensor([[0, 1]]), torch.tensor([[2.0, 1]]), torch.ones(1))
    assert top_k(scores, torch.tensor([1])) == {"top-1": 0, "top-5": 100, "top-10": 100}


def test_frequency_bands_have_the_papers_edges():
    train = torch.arange(5).repeat_interleave(torch.tensor([20, 21, 99, 100, 0]))
    figures = by_class_frequency(marks("--+-++"), torch.tensor([0, 4, 1, 2, 3, 3]), train, 5)
    assert figures == pytest.approx({"few": 0, "medium": 50, "many": 100, "spread": 50})


def test_empty_bands_are_left_out():
    assert by_class_frequency(marks("+-"), torch.tensor([0, 1]), torch.tensor([0, 1]), 2) == {"few": 50}


def test_groups():
    figures = by_group(marks("+++-+-"), list("aaaabb"), {"a": 0.6, "b": 0.2, "absent": 0.2})
    assert figures == pytest.approx(
        {"a": 75, "b": 50, "worst group": 50, "plain mean": 62.5, "weighted mean": 68.75}
    )
    assert "weighted mean" not in by_group(marks("+-"), list("ab"), {})


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([0.06, 0.1, 0.17, nan], [(0.1, 2, 50), (0.15, 2, 50), (0.2, 3, 200 / 3)]),
        ([0.05, 0.05, 0.1, nan], [(0.05, 2, 50), (0.1, 3, 200 / 3)]),
        ([nan] * 4, []),
    ],
)
def test_object_size_is_cumulative_and_ends_at_the_largest(sizes, expected):
    found = by_object_size(marks("+-++"), torch.tensor(sizes, dtype=torch.float64))
    assert found == [pytest.approx(row) for row in expected]
