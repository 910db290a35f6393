from dataclasses import replace

import pytest
import torch

from orchestrator.runtime.precision import fast_towers, fit_for_int8
from orchestrator.sweep.origin import origin_of, origin_warnings
from tests.support.models import tiny_clip, tiny_resnet
from widin.core.stage import Context, MemoryRunner
from widin.encoders import int8
from widin.fitting.lab import Lab

FAST = {"encoders.precision": "fast"}


@pytest.fixture
def deep_enough(workshop, tmp_path):
    """The first block and most of the last are not rounded."""
    return workshop.plan(tmp_path, FAST | {"encoders.image": tiny_clip(tmp_path / "clip", blocks=6)})


def checked(plan):
    said = []
    passed = fit_for_int8(plan, MemoryRunner(Context(torch.device("cpu"))), said.append)
    lab = Lab(plan.recipes[0], replace(plan.task, precision="bf16", int8=passed), True)
    return lab.frozen_tower().precision, " ".join(said)


def test_a_tower_that_stays_close_embeds_in_int8(deep_enough):
    precision, said = checked(deep_enough)
    assert precision == "int8"
    assert "in int8, with a cosine" in said


@pytest.mark.parametrize("factor", [-1, torch.nan])
def test_a_tower_that_differs_keeps_the_plain_way(deep_enough, monkeypatch, factor):
    product = int8._product
    monkeypatch.setattr(int8, "_product", lambda *sides: 30 * factor * product(*sides))
    precision, said = checked(deep_enough)
    assert precision == "bf16"
    assert "changes its embeddings" in said


def test_a_convolutional_tower_keeps_the_plain_way(workshop, tmp_path):
    changes = {"encoders.image": tiny_resnet(tmp_path / "resnet"), "encoders.text": workshop.bert}
    precision, said = checked(workshop.plan(tmp_path, FAST | changes | {"align.mode": "linear"}))
    assert precision == "bf16"
    assert "few of its weights" in said


@pytest.mark.parametrize("changes", [{"encoders.precision": "auto"}, FAST | {"align.mode": "finetune"}])
def test_only_a_frozen_tower_that_asks_for_it_is_rounded(workshop, tmp_path, changes):
    plan = workshop.plan(tmp_path, changes)
    passed = [towers.image.fingerprint for towers in plan.task.towers.values()]
    assert not fast_towers(plan)
    assert Lab(plan.recipes[0], replace(plan.task, int8=passed), True).frozen_tower().precision == "fp32"


def test_a_rerun_in_another_precision_is_told_so(workshop, tmp_path):
    plan = workshop.plan(tmp_path, FAST)
    passed = [tower.ref.fingerprint for tower in fast_towers(plan)]
    rerun = workshop.plan(tmp_path, FAST | {"origin": origin_of(plan, "bf16", passed).model_dump()})
    assert not origin_warnings(rerun, "bf16", passed)
    assert "embeds in int8" in origin_warnings(rerun, "bf16")[0]
