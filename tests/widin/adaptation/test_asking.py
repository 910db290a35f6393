from collections import Counter

import torch

from tests.support.pools import Shifted
from widin.adaptation.asking import choose


def test_the_random_images_cover_the_answers_in_proportion():
    pool, _ = Shifted().draw(300)
    at_random, helpful = choose(pool, pool.logits, torch.zeros(300, dtype=torch.bool), 90)
    answers = pool.logits.argmax(1)
    assert (len(at_random), len({*at_random, *helpful})) == (30, 90)
    assert (answers[at_random].bincount(minlength=9) - answers.bincount(minlength=9) / 10).abs().max() <= 1


def test_every_image_is_as_likely_to_be_a_random_one():
    pool, _ = Shifted().draw(7)
    times = Counter()
    for first in range(7):
        order = torch.arange(7).roll(-first)
        at_random, _ = choose(pool.take(order), pool.logits[order], torch.zeros(7, dtype=torch.bool), 5)
        times.update(order[at_random].tolist())
    assert times == dict.fromkeys(range(7), 2)
