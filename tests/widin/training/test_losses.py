from math import exp, log

import pytest
import torch
from torch.nn import functional as F

from widin.model.layers import Layer
from widin.training import losses

EAST, NORTH, BETWEEN = [1.0, 0.0], [0.0, 1.0], [0.6, 0.8]


def rows(*vectors):
    return torch.tensor(vectors)


def surprise(right, *others):
    return -log(exp(right) / sum(map(exp, (right, *others))))


def test_instance_alignment_contrasts_a_word_with_every_image_of_the_batch():
    loss = losses.instance_alignment(rows(EAST, BETWEEN), rows(EAST, NORTH, BETWEEN), rows(0, 1), 0.5)
    assert loss.tolist() == pytest.approx([surprise(2, 0, 1.2), surprise(1.6, 1.2, 2)])


def test_supervised_alignment_averages_over_the_images_of_the_class():
    same_class = rows([True, False, True])
    loss = losses.supervised_alignment(rows(EAST), rows(EAST, NORTH, BETWEEN), same_class, 0.5)
    assert loss.tolist() == pytest.approx([(surprise(2, 0, 1.2) + surprise(1.2, 2, 0)) / 2])


def test_clip_loss_goes_both_ways():
    loss = losses.clip_contrastive(rows(EAST, BETWEEN), rows(EAST, NORTH), 0.5)
    to_texts, to_images = (surprise(2, 0), surprise(1.6, 1.2)), (surprise(2, 1.2), surprise(1.6, 0))
    assert loss.tolist() == pytest.approx([(a + b) / 2 for a, b in zip(to_texts, to_images, strict=True)])


def test_squared_error_is_a_mean_over_dimensions():
    assert losses.squared_error(rows([1.0, 2], [0, 0]), rows([0.0, 0], [0, 3])).tolist() == [2.5, 4.5]


def test_direction_ignores_lengths():
    loss = losses.direction(rows([5.0, 0], [0, 2], [-1, 0], [3, 4]), rows(EAST, EAST, EAST, EAST))
    assert loss.tolist() == pytest.approx([0, 1, 2, 0.4])


def test_class_margins_are_scaled_log_priors():
    assert losses.class_margins(rows(0, 0, 0, 1), 2, 2).tolist() == pytest.approx(
        [2 * log(0.75), 2 * log(0.25)]
    )


def test_a_class_without_images_has_a_finite_margin():
    assert losses.class_margins(rows(0, 0, 0), 2, 1).tolist() == pytest.approx([log(0.75), log(0.25)])


def test_cosine_layer_ignores_the_lengths_of_features_and_weights():
    layer = Layer("cosine", {"weight": rows([2.0, 0], [0, 7])}, {"temperature": 0.1})
    assert layer(rows([3.0, 4])).tolist() == [pytest.approx([6, 8])]


def test_cache_layer_is_tip_adapters_formula():
    keys, labels = rows(EAST, NORTH, BETWEEN), rows(0, 1, 0)
    vote = Layer("cache", {"keys": keys, "labels": labels}, {"classes": 3, "beta": 2})(rows(EAST))
    assert vote.tolist() == [pytest.approx([1 + exp(-0.8), exp(-2), 0])]


def test_residual_layer_adds_a_two_layer_network():
    tensors = {
        "hidden_weight": rows(EAST),
        "hidden_bias": rows(1.0),
        "weight": rows([2.0], [0]),
        "bias": rows(0.0, 5),
    }
    assert Layer("residual", tensors)(rows(EAST)).tolist() == [
        pytest.approx([1 + 2 * F.gelu(rows(2.0)).item(), 5])
    ]
