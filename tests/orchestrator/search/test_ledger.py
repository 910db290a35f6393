import pytest

from orchestrator.search.ledger import FAILURES_TO_GIVE_UP
from orchestrator.storage.records import ranked
from tests.support.searches import HEAD_LR, fail, ledger_of, run, spec_of, succeed
from tests.support.sweeps import make_trial

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SPEC, PAST = spec_of(HEAD_LR, sampler="random"), 0


def test_a_trial_is_recorded_as_it_starts_and_as_it_ends():
    kept = []
    run(ledger_of(SPEC, 2, keep=kept.append))
    assert [(one.number, one.state) for one in kept] == [
        (0, "running"),
        (0, "complete"),
        (1, "running"),
        (1, "complete"),
    ]
    assert [one.ended is None for one in kept] == [True, False, True, False]


def test_a_finished_search_runs_nothing_and_a_higher_total_extends_it():
    first = run(ledger_of(SPEC, 3), lambda record: fail(record) if record.number == 1 else succeed(record))
    assert ledger_of(SPEC, 3, first).waiting == ledger_of(SPEC, 2, first).waiting == 0
    longer = run(ledger_of(SPEC, 5, first))
    assert longer[:3] == first
    assert len({one.params["head.lr"] for one in longer}) == 5


def test_an_interrupted_trial_keeps_its_parameters_and_a_lost_record_is_made_again():
    first = run(ledger_of(SPEC, 3))
    stopped = first[2].model_copy(update={"state": "running", "params": {"head.lr": 0.05}})
    again = run(ledger_of(SPEC, 3, [first[0], stopped]))
    assert [one.params for one in again] == [first[0].params, first[1].params, {"head.lr": 0.05}]
    assert {one.state for one in again} == {"complete"}


def test_a_search_in_which_nothing_works_gives_up_and_tries_again_next_time():
    failures = run(ledger_of(SPEC, 20), fail)
    assert len(failures) == FAILURES_TO_GIVE_UP
    mended = run(ledger_of(SPEC, 7, failures))
    assert [one.state for one in mended] == ["complete"] * 7
    assert [one.params for one in mended[: len(failures)]] == [one.params for one in failures]
    assert not any(one.error for one in mended)


def test_one_success_keeps_a_search_going():
    assert (
        len(run(ledger_of(SPEC, 9), lambda record: fail(record) if record.number else succeed(record))) == 9
    )


def test_past_the_time_budget_trials_start_only_until_one_has_worked():
    ledger = ledger_of(SPEC, 9, deadline=PAST)
    first = ledger.begin()
    assert ledger.begin() is None
    ledger.end(fail(first))
    assert [one.state for one in run(ledger)] == ["failed", "complete"]
    assert ledger_of(SPEC, 9, ledger.records.values()).waiting == 7


def test_a_search_knows_when_it_ran_out_of_points():
    never_applies = {"head.lr": HEAD_LR["head.lr"] | {"when": {"method": "mlp"}}}
    for spec, trials in ((spec_of(never_applies), 1), (SPEC, 3)):
        assert len(run(ledger := ledger_of(spec, 3))) == trials
        assert ledger.exhausted == (trials < 3)


def test_a_storage_fault_stops_the_search():
    ledger = ledger_of(SPEC, 9)
    ledger.fault = "the disk is full"
    assert ledger.begin() is None


def test_trials_rank_by_objective_then_loss_then_age():
    figures = [(90, 0.5), (95, 0.9), (95, 0.2), (95, 0.2)]
    trials = [make_trial(number, objective=one, loss=loss) for number, (one, loss) in enumerate(figures)]
    trials += [make_trial(4, "pruned", objective=99), make_trial(5, "failed"), make_trial(6, "running")]
    assert [one.number for one in ranked(trials)] == [2, 3, 1, 0]


def test_after_a_starved_trial_none_begins_until_there_is_room_and_then_it_is_first():
    ledger = ledger_of(SPEC, 5)
    first, second = ledger.begin(), ledger.begin()
    ledger.starved(second.number)
    ledger.end(succeed(first))
    assert (ledger.begin(), ledger.running, ledger.waiting) == (None, 0, 4)
    ledger.crowded = False
    assert ledger.begin().params == second.params
