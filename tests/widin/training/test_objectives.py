"""What each stage minimises, worked out again from the paper's equations. One batch and a tiny step freeze it."""

import pytest
import torch
from torch.nn import functional as F

from widin.core.stage import under
from widin.training.disentangling import disentangler_layer, pick_prompts

STILL = {f"{loop}.lr": 1e-12 for loop in ("align", "projector", "head")} | {
    "head.epochs": 1,
    "align.epochs": 1,
}


def ran(workshop, name, changes):
    stage, inputs = workshop.recorded(STILL | changes).last(name)
    output = workshop.stored.run(stage, **inputs)
    return inputs, output, {name: one.item() for name, one in under("curve", output).items()}


def test_the_projector_minimises_instance_and_class_alignment(workshop):
    weights = {"loss.instance_alignment": 0.5, "loss.class_alignment": 3}
    temperatures = {"projector.instance_temperature": 0.2, "projector.class_temperature": 0.4}
    inputs, output, curves = ran(workshop, "word", weights | temperatures)
    x, (t_c,), (t_x,) = inputs["features"]["x"], inputs["anchors"], output["worded"]
    for one in (x, t_c, t_x):
        torch.testing.assert_close(one.norm(dim=1), torch.ones(len(one)))
    instance = F.cross_entropy(t_x @ x.T / 0.2, torch.arange(len(x))).item()
    by_class = F.cross_entropy(t_x @ t_c.T / 0.4, inputs["labels"]).item()
    expected = {
        "instance_alignment": instance,
        "class_alignment": by_class,
        "loss": 0.5 * instance + 3 * by_class,
    }
    assert curves == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("residual", ["worded", "image"])
def test_the_head_regresses_the_difference_and_classifies_x_e(workshop, residual):
    inputs, output, curves = ran(workshop, "head", {"head.scale": 0.5, "widin.residual": residual})
    x, labels, (t_c,) = inputs["features"]["x"], inputs["labels"], inputs["anchors"]
    difference = 0.5 * (t_c[labels] - (inputs["words"]["worded"][0] if residual == "worded" else x))
    feature = F.mse_loss(disentangler_layer(output)(x) - x, difference).item()
    classification = F.cross_entropy(F.normalize(x + difference) @ t_c.T / 0.07, labels).item()
    expected = {"feature": feature, "classification": classification, "loss": 2 * feature + classification}
    assert curves == pytest.approx(expected, rel=1e-4)


def test_alignment_minimises_clips_loss_against_class_prompts(workshop):
    inputs, output, curves = ran(workshop, "align", workshop.separate_towers() | {"method": "zero_shot"})
    logits = output["x"] @ inputs["anchors"][inputs["labels"]].T / 0.07
    pairs = torch.arange(len(logits))
    expected = (F.cross_entropy(logits, pairs) + F.cross_entropy(logits.T, pairs)) / 2
    assert curves == pytest.approx({"loss": expected.item()}, rel=1e-4)


@pytest.mark.parametrize("misaligned", [False, True])
def test_prompts_are_paired_alike_or_never_alike(misaligned):
    own, other = pick_prompts(torch.cartesian_prod(torch.arange(6), torch.arange(6)), 3, misaligned)
    expected = {(a, b) for a in range(3) for b in range(3) if (a != b) == misaligned}
    assert set(zip(own.tolist(), other.tolist(), strict=True)) == expected
