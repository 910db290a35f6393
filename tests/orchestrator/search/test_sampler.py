import math
from collections import Counter
from statistics import fmean

import pytest

from orchestrator.search.history import BEST, LATEST
from orchestrator.search.pace import RANDOM_TRIALS, Pace
from orchestrator.search.sampler import TRIALS_BEFORE_PRUNING, Sampler
from orchestrator.storage.records import TrialRecord
from tests.support.searches import HEAD_LR, fail, ledger_of, points, run, spec_of, succeed

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

MIXED = HEAD_LR | {
    "head.epochs": {"randint": [1, 4]},
    "head.scale": {"uniform": [0, 2]},
    "head.adapter": {"choice": [True, False]},
}
BY_METHOD = {
    "widin.residual": {"choice": ["worded", "image"], "when": {"method": "widin"}},
    "projector.epochs": {"choice": [1, 2], "when": {"widin.residual": "worded", "method": "widin"}},
    "method": {"choice": ["widin", "mlp", "linear_probe"]},
    "head.epochs": {"choice": [5, 60], "when": {"method": ["widin", "mlp"]}},
}


def distinct(found):
    return {frozenset(point.items()) for point in found}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_trial_0_is_the_spec_itself_and_the_rest_are_distinct_points_of_the_space(sampler):
    first, *rest = points(spec_of(MIXED, sampler=sampler), 14)
    assert first == {"head.lr": 1e-4, "head.epochs": 60, "head.scale": 1, "head.adapter": False}
    assert len(distinct(rest)) == 13
    assert all(1e-5 <= one["head.lr"] <= 1e-1 and 0 <= one["head.scale"] <= 2 for one in rest)
    assert {one["head.epochs"] for one in rest} == {1, 2, 3}
    assert {one["head.adapter"] for one in rest} == {True, False}


def test_the_seed_fixes_the_search():
    assert points(spec_of(MIXED), 4) == points(spec_of(MIXED), 4) != points(spec_of(MIXED, seed=1), 4)


def test_tpe_learns_from_results_and_random_does_not():
    guided, blind = (run(ledger_of(spec_of(HEAD_LR, sampler=one), 40)) for one in ("tpe", "random"))
    assert [one.params for one in guided[:RANDOM_TRIALS]] == [one.params for one in blind[:RANDOM_TRIALS]]
    assert fmean(one.objective for one in guided[20:]) > fmean(one.objective for one in blind[20:]) + 0.5


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_finite_space_is_covered_once_and_then_the_search_ends(sampler):
    space = {"head.epochs": {"choice": [5, 60]}, "head.batch_size": {"randint": [63, 66]}}
    found = points(spec_of(space, sampler=sampler), 20)
    assert sorted((one["head.epochs"], one["head.batch_size"]) for one in found) == [
        (epochs, size) for epochs in (5, 60) for size in (63, 64, 65)
    ]


def test_grid_values_take_turns_beside_sampled_keys():
    found = points(spec_of(HEAD_LR | {"head.epochs": {"grid": [1, 2, 3]}}), 7)
    assert [one["head.epochs"] for one in found] == [60, 1, 2, 3, 1, 2, 3]


def test_a_grid_value_that_is_used_up_passes_its_turn_on():
    space = {
        "method": {"grid": ["zero_shot", "widin"]},
        "head.lr": HEAD_LR["head.lr"] | {"when": {"method": "widin"}},
    }
    found = points(spec_of(space), 12)
    assert Counter(one["method"] for one in found) == {"zero_shot": 1, "widin": 11}
    assert len(distinct(found)) == 12


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_a_conditional_key_is_set_just_where_it_applies(sampler):
    found = points(spec_of(BY_METHOD, sampler=sampler), 30)
    assert Counter(one["method"] for one in found) == {"widin": 7, "mlp": 2, "linear_probe": 1}
    assert len(distinct(found)) == 10
    for one in found:
        assert ("head.epochs" in one) == (one["method"] != "linear_probe")
        assert ("widin.residual" in one) == (one["method"] == "widin")
        assert ("projector.epochs" in one) == (one.get("widin.residual") == "worded")


def test_a_key_whose_condition_is_on_a_key_that_does_not_apply_does_not_apply():
    chained = BY_METHOD | {"projector.epochs": {"choice": [1, 2], "when": {"widin.residual": "worded"}}}
    assert points(spec_of(chained, sampler="grid"), 30) == points(spec_of(BY_METHOD, sampler="grid"), 30)


def test_trials_that_run_together_are_distinct():
    ledger = ledger_of(spec_of({"head.epochs": {"randint": [1, 6]}}), 6)
    assert len(distinct(ledger.begin().params for _ in range(6))) == 6


def mixed_outcome(record):
    if record.number % 5 == 4:
        return fail(record)
    done = succeed(record)
    done.rungs = {1: done.objective - 1}
    return done.model_copy(update={"state": "pruned"}) if record.number % 5 == 3 else done


@pytest.mark.parametrize(
    ("space", "search"),
    [
        (MIXED, {}),
        (MIXED, {"sampler": "random"}),
        (HEAD_LR | BY_METHOD, {}),
        (HEAD_LR | {"projector.lr": {"uniform": [0.1, 1]}}, {"heads_per_projector": 3}),
    ],
)
def test_a_study_rebuilt_from_records_goes_on_exactly_alike(space, search):
    spec = spec_of(space, **search)
    whole = run(ledger_of(spec, 18), mixed_outcome)
    for stopped in (2, 13):
        resumed = run(ledger_of(spec, 18, whole[:stopped]), mixed_outcome)
        assert [one.params for one in resumed] == [one.params for one in whole]


def by_projector_rate(record):
    return succeed(record).model_copy(update={"objective": record.params["projector.lr"]})


def test_heads_go_to_the_better_projectors():
    spec = spec_of(HEAD_LR | {"projector.lr": {"loguniform": [1e-4, 1]}}, heads_per_projector=3)
    found, heads = run(ledger_of(spec, 24), by_projector_rate), Counter()
    for one in found:
        rate = one.params["projector.lr"]
        assert (rate not in heads) == (one.number in (0, 1, 2, 9, 12, 15, 18, 21))
        assert one.number < 9 or rate not in heads or rate > min(heads)
        heads[rate] += 1
    counts = [heads[rate] for rate in sorted(heads)]
    assert sum(counts[4:]) > sum(counts[:4])
    assert len({one.params["head.lr"] for one in found}) == 24


def test_a_head_goes_to_a_projector_of_its_own_grid_cell():
    space = HEAD_LR | {"projector.lr": {"uniform": [1e-3, 1]}, "projector.epochs": {"grid": [60, 5]}}
    found = points(spec_of(space, heads_per_projector=3), 12)
    assert [one["projector.epochs"] for one in found[1:5]] == [60, 5, 60, 5]
    assert len({(one["projector.lr"], one["projector.epochs"]) for one in found}) == 4


def test_tpe_keeps_away_from_running_trials():
    spec, pace = spec_of(HEAD_LR), Pace(wave=32, further_heads=0)
    finished = run(ledger_of(spec, 12))
    running = [TrialRecord(number=12 + n, params={"head.lr": 0.01 + n / 1e5}, started=0) for n in range(20)]

    def distance(records):
        study = Sampler(spec, records)
        return fmean(abs(math.log10(study.propose(n, pace)["head.lr"]) + 2) for n in range(40, 50))

    assert distance(finished + running) > 1.5 * distance(finished)


def test_a_projector_whose_heads_are_used_up_does_not_hold_up_the_others():
    space = {"projector.lr": {"loguniform": [1e-4, 1]}, "head.epochs": {"choice": [5, 60]}}
    found = points(spec_of(space, heads_per_projector=3), 8)
    assert list(Counter(one["projector.lr"] for one in found).values()) == [2] * 4


def test_a_failed_projector_gets_no_more_heads():
    spec = spec_of(HEAD_LR | {"projector.lr": {"uniform": [0.1, 1]}}, heads_per_projector=2)
    found = run(ledger_of(spec, 4), lambda record: fail(record) if record.number == 0 else succeed(record))
    assert list(Counter(one.params["projector.lr"] for one in found).values()) == [1, 1, 2]


def at_rung(number, value, state="running"):
    params = {"head.lr": 1e-3 / (number + 1)}
    return TrialRecord(
        number=number, state=state, params=params, objective=value, rungs={1: value}, started=0
    )


def test_pruning_is_by_the_median_and_spares_trial_0():
    finished = [at_rung(number, 10 * number, "complete") for number in range(1, TRIALS_BEFORE_PRUNING + 1)]
    study = Sampler(spec_of(HEAD_LR), finished)
    assert study.should_prune(at_rung(9, 24))
    assert not study.should_prune(at_rung(9, 26))
    assert not study.should_prune(at_rung(0, 0))
    assert not Sampler(spec_of(HEAD_LR), finished[1:]).should_prune(at_rung(9, 0))


def test_running_trials_set_the_median_too():
    study = Sampler(spec_of(HEAD_LR), [at_rung(number, 10 * number) for number in range(1, 5)])
    assert study.should_prune(at_rung(9, 24))
    assert not study.should_prune(at_rung(9, 26))


def test_a_long_search_learns_from_its_best_and_its_latest_trials_and_forgets_the_rest():
    spec, pace = spec_of({"head.scale": {"uniform": [0, 2]}}), Pace(wave=1, further_heads=0)

    def proposal(best=0.5, forgotten=1.0, latest=1.5):
        results = [(best, 90)] * BEST + [(forgotten, 10)] * 300 + [(latest, 20)] * LATEST
        records = [
            TrialRecord(
                number=number, params={"head.scale": scale}, started=0, state="complete", objective=value
            )
            for number, (scale, value) in enumerate(results)
        ]
        return Sampler(spec, records).propose(len(records), pace)["head.scale"]

    assert proposal() == pytest.approx(0.5, abs=0.3)
    assert proposal(best=1.0) == pytest.approx(1.0, abs=0.3)
    assert proposal(forgotten=0.5) == proposal() != proposal(latest=0.5)
