import numpy as np
import pytest

from orchestrator.report.importance import importances
from orchestrator.storage.results import TrialSummary
from tests.support.sweeps import make_trial


def test_only_the_parameter_that_matters_is_important():
    shares = importances([make_trial(number) for number in range(100)])
    assert next(iter(shares)) == "head.lr"
    assert shares.pop("head.lr") > 0.8
    assert max(shares.values()) < 0.1


def test_a_conditional_parameter_gets_no_credit_for_its_condition():
    random = np.random.default_rng(0)
    trials = [
        TrialSummary(
            number=number,
            state="complete",
            params={"method": "widin", "k": random.random()} if number % 2 else {"method": None},
            objective=10 * (number % 2) + random.random(),
        )
        for number in range(60)
    ]
    shares = importances(trials)
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["method"] > 5 * shares["k"]


def test_too_little_evidence_gives_no_ranking():
    assert importances([make_trial(number) for number in range(5)]) == {}
    assert importances([make_trial(number, objective=100) for number in range(20)]) == {}
