import pytest
import torch
from torch.nn import functional as F

from widin.evaluation.mixing import WEIGH, fit_weights
from widin.model.head import Head
from widin.model.layers import Layer

LABELS, EQUAL = torch.arange(300) % 3, torch.ones(2)


def member(skill, seed):
    return skill * F.one_hot(LABELS) + torch.randn(300, 3, generator=torch.Generator().manual_seed(seed))


def weights(workshop, skills, costs, most=9, looks=1):
    embeddings = [
        [{"x": member(one, at + 10 * look), "length": torch.ones(300, 1)} for look in range(looks)]
        for at, one in enumerate(skills)
    ]
    heads = [Head.of(Layer("linear", {"weight": torch.eye(3)}))] * len(skills)
    inputs = {"heads": heads, "embeddings": embeddings, "labels": [LABELS] * looks, "costs": costs}
    inputs["given"] = [1.0] * len(skills)
    return workshop.memory.run(WEIGH, **inputs, most=most, balanced=False, steady=looks > 1)[
        "weights"
    ].tolist()


def test_weights_follow_the_evidence_and_are_nearer_equal_with_little_of_it():
    logits = torch.stack([member(2, 0), member(0.5, 1)])
    much, little = (fit_weights(logits, LABELS, EQUAL, images, False)[0].item() for images in (10_000, 10))
    assert much == pytest.approx(0.8, abs=0.1)  # For independent Gaussian noise, weights go as the skills do.
    assert 0.5 < little < much - 0.05


def test_members_that_are_all_perfect_stay_equal():
    logits = torch.stack([20.0 * F.one_hot(LABELS)] * 2)
    assert fit_weights(logits, LABELS, EQUAL, 300, False).tolist() == pytest.approx([0.5, 0.5])


def test_a_member_that_adds_little_is_dropped_only_when_it_is_costly(workshop):
    assert weights(workshop, [2, 0.3], costs=[1, 9]) == [1, 0]
    assert min(weights(workshop, [2, 0.3], costs=[9, 1])) > 0


def test_at_most_so_many_members_are_kept(workshop):
    assert weights(workshop, [1, 2, 1], costs=[1, 1, 1], most=1) == [0, 1, 0]


def test_of_two_faultless_members_the_steadier_gets_more_weight(workshop):
    assert weights(workshop, [16, 8], costs=[1, 1]) == pytest.approx([0.5, 0.5], abs=0.02)
    # Twice the signal over the same noise is four times the ratio of their powers.
    assert weights(workshop, [16, 8], costs=[1, 1], looks=3) == pytest.approx([0.8, 0.2], abs=0.04)
