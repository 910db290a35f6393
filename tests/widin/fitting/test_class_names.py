from dataclasses import replace

import pytest
import torch

from widin.core.graph import Computation, later
from widin.fitting.class_names import trust_in_names
from widin.methods.ensemble import Ensemble
from widin.model.head import Head
from widin.model.layers import Layer

BLEND = {"method": "ridge", "blend": {"zero_shot": 0.5, "check_names": True}}


def test_names_that_tell_the_classes_apart_are_trusted_whatever_their_standing_bias(workshop):
    ensemble = workshop.ensemble({"method": "ridge"})
    favours_one = Layer("linear", {"weight": torch.eye(3), "bias": torch.tensor([1000.0, 0, 0])})
    shuffles = Layer("linear", {"weight": torch.eye(3).roll(1, 0)})
    trusts = [
        workshop.compute(trust_in_names(ensemble.labs[0], later(Head.then, ensemble.heads[0], layer)))
        for layer in (favours_one, shuffles)
    ]
    assert trusts == pytest.approx([1, 0])


def test_names_that_the_text_tower_reads_alike_get_no_share(workshop):
    recipe = workshop.recipe(BLEND)
    ensemble = Ensemble(recipe, replace(workshop.task(recipe), names=["cat"] * 3))
    assert Computation(workshop.stored)(ensemble.weights) == [1, 0]


def test_an_aligned_tower_earns_nothing_on_the_images_that_it_was_trained_on(workshop):
    checked, alone = (
        workshop.fit(workshop.separate_towers() | changes) for changes in (BLEND, {"method": "ridge"})
    )
    torch.testing.assert_close(workshop.logits(checked), workshop.logits(alone))
