"""What every method in the table must do. A new one is tested here without an edit."""

import json

import pytest
import torch

import widin
from tests.support.workshop import CLASSES, NO_GPU, pipeline_in
from widin.core.settings import UNHASHED, flatten, is_within
from widin.core.stage import Context, MemoryRunner
from widin.fitting.lab import Task
from widin.methods import built_in
from widin.methods.ensemble import Ensemble
from widin.model.folder import save
from widin.model.scoring import score
from widin.recipe.methods import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)

LEARNING = {"head.epochs": 15, "head.batch_size": 8, "tip_adapter.alpha": 100, "tip_adapter_f.alpha": 100}
LEARNING |= {"vl_ltr.epochs": 15, "vl_ltr.batch_size": 8, "vl_ltr.image_share": 0.7}
OTHER_VALUES = {
    "align.prompts": ["{class}"],
    "align.precision": "bf16",
    "prompts.zero_shot": ["{class}"],
    "vl_ltr.image_share": 0.6,
    "align.batch_norm": "train",
    "prompts.sets.plain": ["{class}"],
    "prompts.sets.two": ["{class} dog", "{class} cat"],
    "prompts.use": "plain",
    "prompts.combine": "random",
    "prompts.domains": {"sketch": ["{class}"]},
    "prompts.description": "{phrase} {class}",
    "projector.precision": "bf16",
    "head.init": "anchors",
    "loss.instance_kind": "none",
    "loss.feature_kind": "direction",
    "restyle.train_families": ["noise"],
    "restyle.select_families": ["blur"],
    "restyle.assign": "position",
    "widin.schedule": "disentangler+classifier",
    "widin.residual": "image",
    "widin.classify_from": "worded",
    "cropping.detector": "hf:another",
    "cropping.passes": "single",
    "loss.terms": {},
    "plugins": {"other": {"key": 1}},
    "cropping.query": "{class}",
    "cropping.primary": "union",
    "cropping.random_side": [0.5, 0.6],
    "cropping.margins": [0.5, 0.6],
    "cropping.pool": "max",
}
TESTED_ELSEWHERE = [
    *("loss.feature", "loss.classification"),  # AdamW cancels a loss's scale only up to its epsilon
    *("candidate", "candidates", "members"),  # they choose the towers that a method is given
]


def settings_of(method, workshop):
    return {"method": method} | ({"encoders.image": workshop.resnet} if method == "supervised" else {})


def other_value(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(value, bool):
        return not value
    return value / 2 + 0.3 if isinstance(value, float) else (value or 4) + 1


def test_it_scores_every_class_of_every_image(method, workshop):
    model, eval_set = workshop.fit(settings_of(method, workshop)), workshop.eval_set
    (scores,) = score(workshop.stored, model, [eval_set])
    logits = workshop.logits(model)
    assert logits.shape == scores.classes.shape == (len(eval_set.pictures), len(CLASSES))
    torch.testing.assert_close(scores.logits, logits.gather(1, scores.classes))
    torch.testing.assert_close(scores.logits[:, 0], logits.amax(1))
    torch.testing.assert_close(scores.confidence, logits.softmax(1).amax(1))
    torch.testing.assert_close(scores.loss, -logits.log_softmax(1).gather(1, eval_set.labels[:, None])[:, 0])


def test_it_repeats_whatever_the_runner_and_the_global_seed(method, workshop, tmp_path):
    # The shared storage may have met these images in other batches, which changes their last bits.
    stored = workshop.fit(settings_of(method, workshop), pipeline_in(tmp_path))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(123)
        fresh = workshop.fit(settings_of(method, workshop), workshop.memory)
    assert fresh.members[0].head.fingerprint == stored.members[0].head.fingerprint


def test_it_learns_from_the_training_images_as_it_says(method, workshop):
    changes = settings_of(method, workshop) | LEARNING
    if built_in(method).training_images == "none":
        assert workshop.recorded(changes).ids("embed") == []
    else:
        assert workshop.accuracy(workshop.fit({"method": "zero_shot"})) < 60
        assert workshop.accuracy(workshop.fit(changes)) >= 90


def test_its_saved_model_predicts_the_same(method, workshop, tmp_path):
    model = workshop.fit(settings_of(method, workshop))
    save(model, CLASSES, tmp_path, {})
    (scores,) = score(workshop.memory, model, [workshop.eval_set])
    labels, confidences = zip(
        *widin.load(tmp_path, "cpu").predict(workshop.eval_set.pictures.files()), strict=True
    )
    assert labels == tuple(CLASSES[number] for number in scores.classes[:, 0])
    assert confidences == pytest.approx(scores.confidence.tolist(), abs=1e-6)


def test_keys_outside_its_steps_change_nothing(method, workshop, tmp_path):
    (phrases := tmp_path / "phrases.json").write_text(json.dumps({name: ["red"] for name in CLASSES}))
    changes = settings_of(method, workshop) | {"head.init": "random", "prompts.use": "two"}
    recipe = workshop.recipe(changes)
    declared = ["seed", *workshop.ensemble(changes).model.depends_on]
    others = {
        key: phrases if key == "prompts.descriptions" else other_value(key, value)
        for key, value in flatten(recipe.model_dump()).items()
        if not is_within(key, declared) or key.rpartition(".")[2] in UNHASHED
        if not is_within(key, TESTED_ELSEWHERE)
    }
    changed = recipe.with_values(others)
    assert len(others) > 30
    model = Ensemble(changed, workshop.task(changed)).fit(workshop.stored)
    assert model.members[0].head.fingerprint == workshop.fit(changes).members[0].head.fingerprint


def test_its_tuning_grid_holds_valid_values_of_keys_that_it_reads(method, workshop):
    recipe = workshop.recipe({"method": method})
    declared = Ensemble(recipe, Task()).model.depends_on
    for key, values in built_in(method).tuning.items():
        assert is_within(key, declared)
        assert len({recipe.with_values({key: value}).model_dump_json() for value in values}) == len(values)


def test_it_works_with_guided_cropping(method, workshop):
    cropping = {"guide": "detector", "detector": workshop.owlvit, "top_k": 2, "margin": 0}
    whole, cropped = (
        score(workshop.stored, workshop.fit(settings_of(method, workshop) | one), [workshop.eval_set])[0]
        for one in ({}, {"cropping": cropping})
    )
    assert cropped.crops.found.any()
    assert torch.equal(cropped.classes[:, :2].sort().values, whole.classes[:, :2].sort().values)
    assert not torch.allclose(cropped.logits, whole.logits)


@NO_GPU
def test_a_gpu_agrees_with_the_processor(method, workshop, tmp_path):
    changes = settings_of(method, workshop)
    model = workshop.fit(changes, MemoryRunner(Context(torch.device("cuda"))))
    save(model, CLASSES, tmp_path, {})
    (expected,) = score(workshop.stored, workshop.fit(changes), [workshop.eval_set])
    predictions = widin.load(tmp_path, "cuda").predict(workshop.eval_set.pictures.files())
    assert [one.score for one in predictions] == pytest.approx(expected.confidence.tolist(), abs=0.02)
