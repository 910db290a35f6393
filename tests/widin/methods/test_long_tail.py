"""The long-tail peers, each against its paper's formula or its purpose."""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import pytest
import torch

from tests.support.workshop import CPU
from widin.core.graph import Computation, Step
from widin.core.stage import Context, MemoryRunner
from widin.methods import built_in, tsc, vl_ltr
from widin.model.guided import guided_logits
from widin.model.layers import new_mlp, unit
from widin.recipe.methods import METHODS, ContrastSettings, VlLtrSettings
from widin.training.adapter import Adapter, Strata
from widin.training.batch import Batch
from widin.training.loop import seeded

SIZES = torch.tensor([200, 60, 12, 3])


def drawn(labels, seed):
    return unit(torch.eye(4, 16)[labels] + 0.45 * torch.randn(len(labels), 16, generator=seeded(seed)))


LABELS, EVEN = torch.arange(4).repeat_interleave(SIZES), torch.arange(4).repeat(200)
DATA = {"embeddings": {"x": drawn(LABELS, 0)}, "labels": LABELS, "classes": 4, "seed": 0}


def head_of(method, **settings):
    lab = SimpleNamespace(on_embeddings=lambda stage, **inputs: Step(DATA | inputs, (), stage))
    head = built_in(method).describe(lab, METHODS[method](epochs=8, **settings))
    return Computation(MemoryRunner(Context(CPU)))(head)


@pytest.mark.parametrize("method", ["crt", "lws", "tau_norm", "tsc"])
def test_it_finds_more_of_the_rare_classes_than_plain_training(method, workshop):
    def rare(head):
        return (head(drawn(EVEN, 1)).argmax(1) == EVEN)[EVEN >= 2].float().mean()

    assert rare(head_of(method)) > rare(head_of("tau_norm", tau=0)) + 0.1


def test_tau_norm_and_lws_change_only_the_weights_lengths(workshop):
    plain, equal, learned = (
        head.branches[0][1][-1].tensors["weight"]
        for head in (head_of("tau_norm", tau=0), head_of("tau_norm"), head_of("lws"))
    )
    torch.testing.assert_close(unit(equal), unit(plain))
    torch.testing.assert_close(unit(learned), unit(plain))
    assert equal.norm(dim=1).std() < 1e-4 < plain.norm(dim=1).std()


def test_balanced_batches_draw_every_class_alike_and_skip_an_empty_one():
    labels = torch.where(LABELS == 3, 5, LABELS)
    batch = Batch(torch.arange(8000), slice(None), torch.randint(2**31, (8000, 2), generator=seeded(0)))
    rows = Strata.of(labels, CPU).balanced(batch)
    assert torch.bincount(labels[rows]).tolist() == pytest.approx([2000, 2000, 2000, 0, 0, 2000], abs=120)
    assert len(rows.unique()) == len(labels)


def test_tscs_targets_are_a_simplex_where_they_fit_and_far_apart_where_not():
    def nearest(targets):
        return (targets @ targets.T).fill_diagonal_(-1).amax(1)

    torch.testing.assert_close(nearest(tsc.spread_targets(5, 16, 0.07, 0, CPU)), torch.full((5,), -1 / 4))
    random = unit(torch.randn(64, 16, generator=seeded(0)))
    assert nearest(tsc.spread_targets(64, 16, 0.07, 0, CPU)).max() < nearest(random).mean()


def test_tsc_matches_classes_at_the_least_total_distance_and_pulls_them_there(workshop):
    centres, targets = unit(torch.randn(2, 5, 3, generator=seeded(0)))
    best = min(permutations(range(5)), key=lambda order: (centres - targets[list(order)]).norm(dim=1).sum())
    assert tuple(tsc.matched(centres, targets).tolist()) == best

    def closeness(weight):
        settings = ContrastSettings(epochs=8, lr=0.01, target_weight=weight)
        trained = workshop.memory.run(tsc.CONTRAST, settings=settings, **DATA)
        features = Adapter(trained).features(DATA["embeddings"]["x"])
        return (features * trained["targets"][trained["assigned"][LABELS]]).sum(1).mean()

    assert closeness(1) > closeness(0) + 0.1


def test_tsc_goes_on_from_a_checkpoint_exactly(workshop):
    kept, settings = [], ContrastSettings(epochs=4)
    saving = SimpleNamespace(
        load=lambda: None,
        offer=lambda state: kept.append({k: v.detach().clone() for k, v in state().items()}),
    )
    whole = tsc.CONTRAST.compute(Context(CPU, checkpoints=saving), settings=settings, **DATA)
    resuming = SimpleNamespace(load=lambda: kept[2], offer=lambda state: None)
    resumed = tsc.CONTRAST.compute(replace(Context(CPU), checkpoints=resuming), settings=settings, **DATA)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_guided_head_is_the_cosine_with_each_classs_attended_sentences():
    generator = seeded(0)
    x, sentences = (
        unit(torch.randn(3, 8, generator=generator)),
        unit(torch.randn(2, 4, 8, generator=generator)),
    )
    sentences[1, 2:] = 0
    query = torch.randn(8, 8, generator=generator)
    _, found = guided_logits(x, sentences, query, torch.tensor(0.5).log(), **new_mlp(8, 8, 2, generator))
    for label, own in enumerate((sentences[0], sentences[1, :2])):
        attention = (torch.layer_norm(x, [8]) @ query.T @ own.T).softmax(1)
        torch.testing.assert_close(found[:, label], torch.cosine_similarity(x, attention @ own) / 0.5)


def test_vl_ltr_keeps_the_sentences_that_fit_a_classs_images():
    x, settings = torch.eye(2), VlLtrSettings(sentences=1)
    kept = vl_ltr.anchor_sentences(x, torch.arange(2), x[[1, 0, 1]], [2, 1], settings)
    assert torch.equal(torch.cat(kept), x)
