from dataclasses import replace
from functools import partial

import pytest
import torch

from tests.support.pools import Shifted, accuracy, unlabelled
from widin.adaptation.asking import choose
from widin.adaptation.checking import check, held_out_logits
from widin.adaptation.correction import fit_correction
from widin.adaptation.pool import NO_CLASS
from widin.adaptation.ridge import Ridge

SEEDS = range(5)


def gain(images, shares=None, same_shares=False, asked=0):
    """Over the original, on other images, and the mean of several domains."""
    gains = []
    for seed in SEEDS:
        domain = Shifted(seed=seed)
        (pool, truth), (test, answers) = domain.draw(images, shares), domain.draw(600, shares)
        fit, labels = (
            partial(fit_correction, training=domain.shares, same_shares=same_shares),
            unlabelled(pool),
        )
        if asked:
            at_random, helpful = choose(pool, fit(pool, labels).logits(pool), labels >= 0, asked)
            labels[at_random + helpful] = truth[at_random + helpful]
        gains.append(accuracy(fit(pool, labels).logits(test), answers) - accuracy(test.logits, answers))
    return sum(gains) / len(gains)


def test_each_further_piece_of_knowledge_gains():
    assert 3 < gain(200) < min(gain(200, same_shares=True), gain(200, asked=18))


@pytest.mark.parametrize("images", [10, 300])
@pytest.mark.parametrize("shares", [[1] + [0] * 8, [1] * 3 + [0] * 6, [10] + [1] * 8, [1] * 9])
def test_the_default_does_no_harm_whatever_the_shares(images, shares):
    assert gain(images, torch.tensor(shares).float()) > -3


def test_assuming_the_training_shares_does_harm_where_they_are_wrong():
    assert gain(300, torch.tensor([1.0] * 2 + [0] * 7), same_shares=True) < -3


def test_images_of_no_class_are_not_fitted_to():
    domain = Shifted()
    pool, _ = domain.draw(60)
    labels = unlabelled(pool).index_fill(0, torch.arange(10), NO_CLASS)
    marked, without = (
        fit_correction(pool.take(rows), labels[rows], domain.shares, False)
        for rows in (slice(None), slice(10, None))
    )
    assert torch.allclose(marked.logits(pool), without.logits(pool), atol=1e-4)


@pytest.mark.parametrize("in_pool", [False, True])
def test_a_held_out_answer_does_not_know_its_label(in_pool):
    domain = Shifted()
    pool, truth = domain.draw(40)
    fit = partial(fit_correction, training=domain.shares, same_shares=False)
    changed = truth.index_fill(0, torch.tensor(7), (truth[7] + 1) % 9)
    first, second = (held_out_logits(pool, labels, fit, in_pool) for labels in (truth, changed))
    assert torch.equal(first[7], second[7])
    assert not torch.equal(first[8], second[8])


def test_the_accuracy_leaves_out_chosen_images_and_those_of_no_class():
    labels, right = torch.tensor([0, 0, 0, 0, NO_CLASS]), torch.tensor([1.0, 0]).expand(5, 2)
    adapted = torch.tensor([[1.0, 0], [0, 1], [0, 1], [0, 1], [1, 0]])
    found = check(adapted, right, labels, fair=torch.tensor([True, True, False, False, True]))
    assert (found.adapted.images, found.adapted.accuracy, found.original.accuracy) == (2, 50, 100)
    assert (found.gained, found.lost, found.worse) == (0, 3, True)
    assert not check(adapted[:2], right[:2], labels[:2], torch.ones(2, dtype=torch.bool)).worse


@pytest.mark.parametrize("width", [4, 30])
def test_ridge_leaves_each_row_out_as_a_new_fit_would(width):
    random = torch.Generator().manual_seed(0)
    features, targets = torch.randn(12, width, generator=random), torch.randn(12, 3, generator=random)
    penalties = 0.5 + torch.rand(12, generator=random)
    refitted = features[0] @ Ridge(features[1:], penalties[1:]).weights(targets[1:])
    assert torch.allclose(Ridge(features, penalties).left_out(targets)[0], refitted, atol=1e-3)


def test_a_tower_that_is_there_twice_changes_nothing():
    domain = Shifted()
    pool, truth = domain.draw(60)
    labels = torch.where(torch.arange(60) < 10, truth, unlabelled(pool))
    once, twice = (
        fit_correction(seen, labels, domain.shares, False).logits(seen)
        for seen in (pool, replace(pool, embeddings=2 * pool.embeddings))
    )
    assert torch.allclose(once, twice, atol=1e-2)
