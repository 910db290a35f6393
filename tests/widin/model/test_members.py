from dataclasses import replace

import pytest
import torch

import widin
from tests.support.workshop import CLASSES
from widin.core.errors import InputError
from widin.model.folder import save
from widin.model.scoring import score


def mixed(workshop, changes=None):
    members = [{"weight": 3}, {"weight": 1, "changes": {"encoders.image": workshop.vit}}]
    return workshop.fit({"method": "linear_probe", "members": members, **(changes or {})})


def test_a_mix_is_the_weighted_sum_of_its_members_on_one_scale(workshop):
    model = mixed(workshop)
    first, second = (workshop.logits(replace(model, members=[member])) for member in model.members)
    (scores,) = score(workshop.stored, model, [workshop.eval_set])
    torch.testing.assert_close(scores.logits, (first + second).sort(descending=True).values)
    assert (first.std(1).mean() / second.std(1).mean()).item() == pytest.approx(3, rel=0.3)


@pytest.mark.parametrize("cropping", [{}, {"guide": "center"}])
def test_a_saved_mix_predicts_as_it_was_scored(workshop, tmp_path, cropping):
    model = mixed(workshop, {"cropping": cropping})
    description = save(model, CLASSES, tmp_path, {})
    (scores,) = score(workshop.stored, model, [workshop.eval_set])
    predictions = widin.load(tmp_path).predict(workshop.eval_set.pictures.files())
    assert [one.score for one in predictions] == pytest.approx(scores.confidence.tolist(), abs=1e-4)
    (tmp_path / (name := description.part("member-2/head.safetensors"))).unlink()
    with pytest.raises(InputError, match=name):
        widin.load(tmp_path)
