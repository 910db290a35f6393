from types import SimpleNamespace

import pytest
import torch

from tests.support.pools import Shifted, unlabelled
from widin.adaptation.adapting import adapt
from widin.adaptation.pool import Pool
from widin.adaptation.sure import find_cut, scores_of
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.model.scoring import Member, Model

CLASSES = list("abcdefghi")


def adapted(domain, pool, labels, **options):
    model = Model([Member(None, Head.of(UNIT, Layer("linear", {"weight": 10 * domain.source})))], CLASSES)
    opened = SimpleNamespace(model=model, calibration=None, description=SimpleNamespace(classes=CLASSES))
    return model, adapt(
        opened, pool, labels, torch.zeros(len(pool), dtype=torch.bool), domain.shares, **options
    )


def test_the_new_head_gives_the_logits_that_were_reported():
    domain = Shifted()
    pool, _ = domain.draw(100)
    _, result = adapted(domain, pool, unlabelled(pool))
    assert torch.allclose(result.model.members[0].head(3 * pool.embeddings[0]), result.logits, atol=1e-3)
    assert result.findings.drift.changed > 5


def test_the_original_is_kept_where_the_labels_show_that_it_is_better():
    domain = Shifted()
    pool, truth = domain.draw(300)
    # These labels agree with the original even in its mistakes, which adapting would mend.
    labels = torch.where(torch.arange(300) < 60, pool.logits.argmax(1), unlabelled(pool))
    original, result = adapted(domain, pool, labels)
    assert result.findings.kept_original
    assert result.model.members == original.members
    assert not adapted(domain, pool, torch.where(labels >= 0, truth, labels))[1].findings.kept_original


def test_a_class_that_swallows_others_is_named():
    domain = Shifted(shift=0, noise=1)
    pool, _ = domain.draw(300)
    assert adapted(domain, pool, unlabelled(pool))[1].findings.drift.swallowers == []
    biased = Pool(pool.embeddings, pool.logits + torch.tensor([0, -4, 4.0] + [0] * 6))
    (swallower,) = adapted(domain, biased, unlabelled(pool))[1].findings.drift.swallowers
    assert (swallower.name, swallower.takes_from[0]) == ("c", "b")


def test_sure_answers_are_as_right_as_was_asked_on_later_images_and_on_the_pool():
    rights = {"later": [], "pool": []}
    for seed in range(6):
        domain = Shifted(noise=3.2, seed=seed)
        (pool, truth), (later, answers) = domain.draw(250), domain.draw(500)
        labels = torch.where(torch.arange(250) < 120, truth, unlabelled(pool))
        _, result = adapted(domain, pool, labels, accuracy=90)
        if cut := result.findings.sure.min_score:
            new_logits = result.model.members[0].head(later.embeddings[0])
            for name, logits, wanted in (
                ("later", new_logits, answers),
                ("pool", result.logits[120:], truth[120:]),
            ):
                rights[name].append((logits.argmax(1) == wanted)[scores_of(logits) >= cut])
            assert (new_logits.argmax(1) == answers).float().mean() < 0.88
    assert len(rights["later"]) >= 3
    assert all(torch.cat(right).float().mean() >= 0.9 for right in rights.values())


def answers(right):
    """Logits with falling scores, and labels that make the answers right or wrong as given."""
    margins = torch.linspace(5, 1, len(right))
    return [torch.stack([margins, 0 * margins], 1)], 1 - torch.tensor(right, dtype=torch.long)


@pytest.mark.parametrize("have", [1, 10, 36])
def test_the_further_labels_that_it_asks_for_are_just_enough(have):
    more = find_cut(*answers([1] * have), 95).more_labels
    assert find_cut(*answers([1] * (have + more)), 95).min_score is not None
    assert find_cut(*answers([1] * (have + more - 2)), 95).min_score is None


def test_no_cut_is_promised_where_the_surest_answers_are_wrong():
    found = find_cut(*answers([0, 1] * 50), 90)
    assert (found.min_score, found.more_labels) == (None, None)
