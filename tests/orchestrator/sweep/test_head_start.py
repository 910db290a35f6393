import math
from statistics import fmean

import pytest

from orchestrator.search.ledger import Ledger
from orchestrator.spec.schema import Origin
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, ranked
from orchestrator.sweep.head_start import HEAD_START, head_start
from orchestrator.sweep.identity import new_record
from orchestrator.sweep.origin import origin_of, origin_warnings
from tests.support.searches import HEAD_LR, ledger_of, run
from widin.core.errors import InputError

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
]


@pytest.fixture
def sweeps(tmp_path):
    return Place.parse(tmp_path / "runs") / "sweeps"


@pytest.fixture
def old(workshop, tmp_path, sweeps):
    """Its best `head.lr` is near 0.01."""
    plan = workshop.plan(tmp_path, {"name": "old", "search": {"sampler": "random", "space": HEAD_LR}})
    (sweep := SweepFolder(sweeps / "old")).write_record(new_record(plan))
    for trial in run(ledger_of(plan.spec, 30)):
        sweep.write_trial(trial)
    return sweep


@pytest.fixture
def follow(workshop, tmp_path, sweeps, old):
    def follow(bounds=(1e-5, 1e-1), name="old", **changes):
        search = {"start_from": name, "space": {"head.lr": {"loguniform": bounds}}}
        plan = workshop.plan(tmp_path, {"name": "new", "search": search, **changes})
        return plan, head_start(plan, SweepFolder(sweeps / "new"))

    return follow


def tried(plan, start, trials):
    return run(Ledger(plan.spec, trials, [], lambda record: None, math.inf, start))


def test_the_old_winner_is_first_and_then_the_sampler_knows_where_to_look(follow, old):
    plan, start = follow(name=str(old.place))
    found = tried(plan, start, 8)
    assert [trial.params for trial in found[:2]] == [ranked(old.trials())[0].params, {"head.lr": 1e-4}]
    informed, blind = (fmean(trial.objective for trial in some[2:]) for some in (found, tried(plan, None, 8)))
    assert informed > blind + 1


def test_a_first_trial_outside_a_narrowed_space_is_named(follow, old):
    plan, start = follow((2e-4, 2e-3))
    inside = [trial for trial in ranked(old.trials()) if 2e-4 <= trial.params["head.lr"] <= 2e-3]
    assert (start.firsts, len(start.trials)) == ([inside[0].params], len(inside))
    assert "The best trial of 'old' lies outside the search space, in head.lr." in start.notes
    assert any("own values, which lie outside the search space in head.lr" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.split_seed": 1}, "other splits"),
        ({"data.source": "sketch"}, "other splits"),
        ({"search.select": "shifted_val"}, "rule"),
    ],
)
def test_scores_on_other_data_or_by_another_rule_are_not_taken(follow, changes, cause):
    _, start = follow(**changes)
    assert (len(start.firsts), start.trials) == (1, [])
    assert cause in start.notes[-1]


def test_a_setting_that_the_first_trial_does_not_share_with_the_old_winner_is_named(follow):
    assert follow(**{"projector.lr": 0.5})[1].notes[0].endswith("but has this spec's projector.lr.")


def test_a_missing_sweep_the_sweep_itself_and_an_oracle_are_refused(follow, old):
    old.write_record(old.record().model_copy(update={"selection": "oracle"}))
    for name, cause in {"odl": "Did you mean 'old'", "new": "itself", "old": "test images"}.items():
        with pytest.raises(InputError, match=cause):
            follow(name=name)


def test_a_sweep_that_has_begun_no_longer_needs_the_earlier_one(follow, old, sweeps):
    plan, start = follow()
    start.write(sweeps / "new" / HEAD_START)
    SweepFolder(sweeps / "new").write_trial(tried(plan, start, 1)[0])
    old.place.remove()
    assert follow()[1] == start


def test_a_rerun_names_what_differs_from_its_origin(workshop, tmp_path):
    origin = origin_of(workshop.plan(tmp_path), "bf16").model_dump()

    def warnings(precision="bf16", **changes):
        return " ".join(origin_warnings(workshop.plan(tmp_path, {"origin": origin, **changes}), precision))

    assert warnings() == ""
    assert warnings(**{"data.split_seed": 1}).endswith("in the images, labels or splits of photo.")
    assert "bf16 then, fp32 now" in warnings("fp32")


def test_a_rerun_names_a_model_that_has_moved_on_the_hub(workshop, tmp_path, monkeypatch):
    plan = workshop.plan(tmp_path, {"origin": {"revisions": {"timm/resnet18.a1_in1k": "a" * 40}}})
    assert plan.spec.origin == Origin(revisions={"timm/resnet18.a1_in1k": "a" * 40})
    monkeypatch.setattr(type(plan), "revisions", {"timm/resnet18.a1_in1k": "b" * 40})
    assert "resnet18.a1_in1k (aaaaaaaa then, bbbbbbbb now)" in origin_warnings(plan, "fp32")[0]
