import shutil
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from tests.support.gradients import assert_same_gradients, observed
from tests.support.workshop import CLASSES, NO_GPU
from widin.core.settings import is_within
from widin.core.stage import Context, MemoryRunner, under
from widin.evaluation.probing import probe_figures
from widin.methods.ensemble import Ensemble
from widin.model.layers import mlp
from widin.model.scoring import EvalSet, score
from widin.model.towers import embed

BASE = {"prompts.use": "two", "projector.batch_size": 16, "projector.lr": 0.05}
ABLATIONS = [
    ("prompts.use", "plain"),
    ("prompts.combine", "random"),
    ("prompts.combine", "misaligned"),
    ("loss.instance_kind", "none"),
    ("loss.instance_kind", "supervised"),
    ("loss.feature_kind", "direction"),
    ("widin.classify_from", "worded"),
    ("widin.residual", "image"),
    ("widin.schedule", "projector+classifier"),
    ("widin.schedule", "projector+disentangler"),
    ("widin.schedule", "disentangler+classifier"),
    ("head.adapter", True),
    ("head.init", "random"),
    ("head.scale", 0.5),
    ("restyle.train_views", 1),
    ("align.mode", "linear"),
    ("seed", 1),
]


def test_each_ablation_gives_a_result_of_its_own(workshop):
    logits = {one: workshop.logits(workshop.fit(BASE | dict([one]))) for one in [("seed", 0), *ABLATIONS]}
    alike = [
        (a, b) for a in logits for b in logits if a != b and torch.allclose(logits[a], logits[b], atol=1e-4)
    ]
    assert alike == []


def test_the_direction_loss_ends_at_the_targets_mean_length(workshop):
    changes = {"loss.feature_kind": "direction", "widin.residual": "image", "head.scale": 2.0}
    _, inputs = workshop.recorded(changes).last("head")
    x, recipe = inputs["features"]["x"], workshop.recipe(changes)
    invariant = Ensemble(recipe, workshop.task(recipe)).representations(workshop.stored)["invariant"]
    targets = 2 * (inputs["anchors"][0, inputs["labels"]] - x)
    assert (invariant(x) - x).norm(dim=1).mean().item() == pytest.approx(
        targets.norm(dim=1).mean().item(), rel=1e-3
    )


def test_scores_come_from_the_disentangler_and_never_from_x_e(workshop):
    stage, inputs = workshop.recorded().last("head")
    trained, model, eval_set = workshop.stored.run(stage, **inputs), workshop.fit(), workshop.eval_set
    x = embed(workshop.stored, model.members[0].tower, [eval_set.pictures])[0]["x"]
    tensors, train = under("disentangler", trained), inputs["features"]["x"]
    centre, spread = tensors.pop("centre"), tensors.pop("spread")
    assert ((train - centre) / spread).mean(0).abs().max() < 1e-3
    assert ((train - centre) / spread).square().mean() == pytest.approx(1)
    invariant = x + mlp((x - centre) / spread, **tensors)
    expected = F.normalize(invariant) @ F.normalize(trained["classifier/weight"]).T / 0.07
    for labels in (eval_set.labels, (eval_set.labels + 1) % len(CLASSES), None):
        (scores,) = score(workshop.stored, model, [EvalSet(eval_set.pictures, labels)])
        torch.testing.assert_close(scores.logits, expected.gather(1, scores.classes), atol=1e-4, rtol=0)


def test_classifying_from_words_compares_t_x_with_the_anchors(workshop):
    changes = BASE | {"widin.classify_from": "worded"}
    stage, inputs = workshop.recorded(changes).last("word")
    expected = workshop.stored.run(stage, **inputs)["worded"][0] @ inputs["anchors"][0].T / 0.07
    torch.testing.assert_close(
        workshop.fit(changes).members[0].head(inputs["features"]["x"]), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({"widin.residual": "image"}, ["head"]),
        ({"widin.classify_from": "worded"}, ["word"]),
        ({"align.mode": "linear"}, ["align", "word", "head"]),
    ],
)
def test_only_the_declared_stages_run(workshop, changes, stages):
    ran = [stage.name for stage, _ in workshop.recorded(changes).calls]
    assert [name for name in ran if name != "anchors"] == ["embed", *stages]
    assert [step.stage.name for step in workshop.ensemble(changes).steps] == ran


@pytest.mark.parametrize("key", ["loss.feature", "loss.classification"])
@pytest.mark.parametrize(
    "schedule", ["separate", "projector+classifier", "projector+disentangler", "disentangler+classifier"]
)
def test_a_head_losss_weight_is_declared_just_where_it_matters(workshop, schedule, key):
    changes = {"widin.schedule": schedule, "projector.batch_size": 8, "projector.lr": 0.05}
    # The other weight is large too, so that each gradient is far above AdamW's epsilon.
    changes |= {"loss.feature": 1e4, "loss.classification": 100} if "disentangler+" in schedule else {}
    one, other = (workshop.logits(workshop.fit(changes | {key: weight})) for weight in (100, 1000))
    declared = is_within(key, workshop.ensemble(changes).model.depends_on)
    assert declared != torch.allclose(one, other, atol=0.01)


def test_probes_find_objects_and_domains_in_each_kind_of_embedding(workshop):
    lab, index = workshop.lab(), workshop.index
    heads = workshop.ensemble().representations(workshop.stored)
    tests = {domain: index.select(domain, "test") for domain in ("photo", "sketch")}
    tests = {
        domain: (embed(workshop.stored, lab.tower, [one])[0], torch.tensor(one.labels))
        for domain, one in tests.items()
    }
    figures = probe_figures(workshop.stored, heads, (lab.embeddings, lab.labels), tests, ["photo"], 0)
    assert set(heads) == {"image", "worded", "invariant"}
    assert set(figures) == {
        pattern.format(kind)
        for pattern in ("object, {}, source", "object, {}, target", "domain, {}")
        for kind in ("original", "specific", "invariant")
    }
    assert figures["object, original, source"] == 100


@NO_GPU
@pytest.mark.parametrize("mode", ["linear", "finetune"])
def test_aligning_on_a_gpu_agrees_with_the_processor(workshop, mode):
    changes = (
        workshop.separate_towers(mode) | BASE | {"align.micro_batch": 8, "prompts.combine": "misaligned"}
    )
    gpu = MemoryRunner(Context(torch.device("cuda")))
    (found,) = score(gpu, workshop.fit(changes, gpu), [workshop.eval_set])
    (expected,) = score(workshop.stored, workshop.fit(changes), [workshop.eval_set])
    torch.testing.assert_close(found.confidence, expected.confidence, atol=0.02, rtol=0)


@pytest.mark.parametrize("method", ["widin", "cosine_probe", "linear_probe"])
def test_logit_adjustment_favours_the_rare_class(workshop, method):
    def lead_of_the_rare_class(strength):
        recipe = workshop.recipe({"method": method, "loss.logit_adjustment": strength, "head.epochs": 20})
        task = workshop.task(recipe)
        labels = task.train.labels.tolist()
        kept = [labels.index(0), *(row for row, label in enumerate(labels) if label)]
        logits = workshop.logits(
            Ensemble(recipe, replace(task, train=task.train.take(kept))).fit(workshop.stored)
        )
        return (logits[:, 0] - logits[:, 1:].mean(1)).mean()

    assert lead_of_the_rare_class(1) > lead_of_the_rare_class(0) + 0.2


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on a CPU")
def test_a_compiled_projector_trains_as_a_plain_one(workshop):
    stage, inputs = workshop.recorded({"projector.epochs": 2}).last("word")
    torch._dynamo.utils.counters.clear()
    _, found = observed(stage, inputs | {"settings": inputs["settings"].with_values({"compile": True})})
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert_same_gradients(found, observed(stage, inputs)[1])
