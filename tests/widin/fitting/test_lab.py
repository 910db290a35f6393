import pytest

from widin.evaluation.selection import Selection
from widin.fitting.lab import training_views
from widin.recipe.rules import RULES
from widin.recipe.sections import RestyleSettings


def views_of(images, **settings):
    views = training_views(images, RestyleSettings(train_views=2, **settings))
    return {view.take([row]).fingerprint for view in views for row in range(len(view))}


def test_an_image_keeps_its_views_when_others_come_and_go(workshop):
    train = workshop.index.select("photo", "train")
    fewer = train.take(range(1, len(train)))
    assert views_of(fewer) < views_of(train)
    assert len(views_of(train)) == 2 * len(train)


def test_views_by_position_take_the_styles_in_turn(workshop):
    settings = RestyleSettings(train_views=2, train_families=("edges", "noise"), assign="position")
    first, second = training_views(workshop.index.select("photo", "train").take(range(3)), settings)
    assert (first.families, second.families) == (("edges", "noise", "edges"), ("noise", "edges", "noise"))


@pytest.mark.parametrize("most", [1, 3])
def test_the_restyled_validation_sample_goes_by_content(workshop, most):
    found = Selection(RULES["shifted_val"]).eval_sets(workshop.index, RestyleSettings(select_images=most))
    assert set(found["val"].pictures.digests) == set(
        sorted(workshop.index.select("photo", "val").digests)[:most]
    )
