from dataclasses import replace

import pytest
import torch

from widin.methods.ensemble import Ensemble

ALIGNED = {"align.epochs": 60, "align.lr": 0.02, "method": "linear_probe"}


@pytest.mark.parametrize(("names", "trust"), [(("cat", "dog", "red"), 1), (("狗", "猫", "고양이"), 0)])
def test_the_text_has_a_share_only_where_it_tells_the_classes_apart(workshop, names, trust):
    def fit(**blend):
        recipe = workshop.recipe(workshop.separate_towers() | ALIGNED | {"blend": blend})
        task = replace(workshop.task(recipe), names=names)
        return Ensemble(recipe, task).fit(workshop.stored)

    expected, checked = fit(zero_shot=0.75 * trust), fit(zero_shot=0.75, check_names=True)
    torch.testing.assert_close(workshop.logits(checked), workshop.logits(expected))
    assert workshop.accuracy(checked) > 90
