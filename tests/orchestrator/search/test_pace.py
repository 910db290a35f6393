import heapq
from collections import Counter

import pytest

from orchestrator.search.pace import RANDOM_TRIALS, too_few_trials
from orchestrator.spec.reading import read_spec
from tests.support.searches import HEAD_LR, fail, ledger_of, spec_of, succeed

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

CUB = read_spec("cub")[0]


def kinds_of_trials(spec, trials, slots, outcome=succeed):
    """On a simulated clock, where a projector takes 10 to 20 times as long as a head."""
    ledger, kinds, ends, projectors, now, results = ledger_of(spec, trials), Counter(), [], set(), 0, 0
    ledger.slots = slots
    while True:
        while len(ends) < slots and (record := ledger.begin()):
            projector = frozenset(item for item in record.params.items() if not item[0].startswith("head."))
            reused = projector in projectors
            projectors.add(projector)
            kinds["reused" if reused else "random" if results < RANDOM_TRIALS else "tpe"] += 1
            heapq.heappush(ends, (now + (1 if reused else 10 + record.number * 3.7 % 10), record.number))
        if not ends:
            return kinds
        now, number = heapq.heappop(ends)
        ledger.end(outcome(ledger.records[number]))
        results += ledger.records[number].state == "complete"


@pytest.mark.parametrize(
    ("slots", "random", "tpe", "reused"), [(1, 3, 13, 32), (4, 6, 10, 32), (16, 16, 8, 24), (32, 24, 8, 16)]
)
def test_tpe_chooses_projectors_of_cub_on_any_cluster(slots, random, tpe, reused):
    assert kinds_of_trials(CUB, CUB.search.trials, slots) == {"random": random, "tpe": tpe, "reused": reused}


def test_trials_kept_for_the_heads_of_projectors_that_fail_are_still_run():
    kinds = kinds_of_trials(CUB, 20, 16, lambda one: fail(one) if one.number % 4 else succeed(one))
    assert kinds.total() == 20


@pytest.mark.parametrize(
    ("spec", "at_once"),
    [
        (spec_of(HEAD_LR), 10),
        (spec_of(HEAD_LR, sampler="random"), 20),
        (spec_of({"head.epochs": {"grid": list(range(41, 61))}}), 20),
        (spec_of({"head.epochs": {"randint": [41, 61]}}), 20),
    ],
    ids=["tpe", "random", "grid", "whole space"],
)
def test_only_a_search_that_learns_from_results_waits_for_them(spec, at_once):
    ledger = ledger_of(spec, 20)
    ledger.slots = 32
    assert len(list(iter(ledger.begin, None))) == at_once
    assert bool(too_few_trials(spec, 20, 32)) == (at_once < 20)


def test_too_few_trials_are_named_with_two_remedies_that_work():
    assert too_few_trials(CUB, 48, 32) == (
        "48 trials are too few for 32 at a time: 24 must be drawn at random before any result is in, and "
        "slots will stand idle. Use --trials 96 or more, or --set search.concurrency=16."
    )
    assert too_few_trials(CUB, 96, 32) is too_few_trials(CUB, 48, 16) is None
