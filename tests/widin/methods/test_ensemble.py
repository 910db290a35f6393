from dataclasses import replace

import pytest
import torch

from widin.core.errors import InputError
from widin.methods.ensemble import Ensemble


def spread(workshop, model):
    embeddings = workshop.lab().embeddings
    return model.members[0].head(embeddings["x"] * embeddings["length"]).std(1).mean()


def assert_mixture(workshop, changes, *shares):
    """Up to one common factor, each part's logits at a spread of 1, times its share."""
    models = [(share, workshop.fit(part)) for share, part in shares]
    expected = sum(share * workshop.logits(model) / spread(workshop, model) for share, model in models)
    common = sum(share * spread(workshop, model) for share, model in models)
    torch.testing.assert_close(
        workshop.logits(workshop.fit(changes)), common * expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("share", [0.25, 1])
@pytest.mark.parametrize("method", ["widin", "linear_probe"])
def test_blending_gives_zero_shot_its_share(workshop, method, share):
    own = {"method": method}
    assert_mixture(
        workshop, own | {"blend.zero_shot": share}, (1 - share, own), (share, {"method": "zero_shot"})
    )


def test_averaging_gives_each_head_an_equal_share(workshop):
    others = [{"head.lr": 1e-3}, {"method": "linear_probe"}]
    assert_mixture(workshop, {"blend.average_with": others}, *((1 / 3, one) for one in ({}, *others)))


def test_blends_inside_an_average_are_one_flat_list(workshop):
    probe = {"method": "linear_probe"}
    changes = {"blend": {"zero_shot": 0.4, "average_with": [probe]}}
    assert_mixture(workshop, changes, (0.3, {}), (0.3, probe), (0.4, {"method": "zero_shot"}))


@pytest.mark.parametrize(
    ("mode", "other"), [("none", {"encoders.image_size": 16}), ("finetune", {"seed": 1})]
)
def test_an_average_over_two_towers_is_a_mix(workshop, mode, other):
    own = {"method": "linear_probe", "align.mode": mode}
    averaged = workshop.fit(own | {"blend.average_with": [other]})
    mixed = workshop.fit(own | {"members": [{"weight": 1}, {"weight": 1, "changes": other}]})
    assert len(averaged.members) == 2
    assert torch.equal(workshop.logits(averaged), workshop.logits(mixed))


def test_restyled_views_join_the_training_set_with_their_labels(workshop):
    plain, more = workshop.lab(), workshop.lab({"restyle.train_views": 1})
    original, view = more.embeddings["x"].chunk(2)
    assert torch.equal(original, plain.embeddings["x"])
    assert not torch.allclose(view, original, atol=0.01)
    assert more.labels.tolist() == plain.labels.tolist() * 2


@pytest.mark.parametrize(
    ("changes", "key", "fix"),
    [
        ({"encoders.image": "vit"}, "encoders.text", "Add one"),
        (
            {"encoders.image": "vit", "method": "linear_probe", "blend.zero_shot": 0.5},
            "encoders.text",
            "Add one",
        ),
        (
            {"encoders.image": "vit", "method": "linear_probe", "blend.average_with": [{"method": "widin"}]},
            "encoders.text",
            "Add one",
        ),
        ({"encoders.image": "vit", "encoders.text": "bert"}, "align.mode", "align: {mode: linear}"),
        ({"method": "supervised", "align.mode": "finetune"}, "align.mode", "as published"),
        ({"method": "supervised"}, "encoders.image", "no trained classifier"),
        ({"blend.average_with": [{"cropping.guide": "center"}]}, "members", "share their cropping"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(workshop, changes, key, fix):
    towers = {
        name: getattr(workshop, value) for name, value in changes.items() if name.startswith("encoders")
    }
    with pytest.raises(InputError, match=fix) as caught:
        workshop.ensemble(changes | towers).check()
    assert caught.value.key == key


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "widin"},
        {"align.mode": "linear"},
        {"method": "calip", "blend.zero_shot": 0.5},
        {"blend.average_with": [{}]},
    ],
)
def test_without_training_images_only_plain_zero_shot_works(workshop, changes):
    recipe = workshop.recipe({"method": "zero_shot"})
    task = workshop.task(recipe)
    task = replace(task, train=task.train.take([]))
    Ensemble(recipe, task).check()
    with pytest.raises(InputError, match="no training images"):
        Ensemble(recipe.with_values(changes), task).check()


def test_a_method_that_names_the_target_needs_one(workshop):
    recipe = workshop.recipe({"method": "lads"})
    with pytest.raises(InputError, match="needs a target"):
        Ensemble(recipe, replace(workshop.task(recipe), targets=[])).check()
