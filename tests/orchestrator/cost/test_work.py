import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.cost.rehearsal import Rehearsal
from orchestrator.cost.work import planned_work, runs_by_stage
from orchestrator.search.pace import most_projectors
from orchestrator.stages.pipeline import InProcess
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.support.searches import HEAD_LR, ledger_of, spec_of, succeed
from tests.support.sweeps import make_trial
from tests.support.workshop import CPU, QUICK, pipeline_in
from widin.core.graph import Computation

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
]
LR = {"loguniform": [1e-4, 1e-2]}


def unimodal(workshop, tmp_path, space=HEAD_LR, **changes):
    search = {"search": {"trials": 12, "heads_per_projector": 3, "space": space}}
    return workshop.plan(tmp_path, QUICK | workshop.separate_towers("finetune") | search | changes)


def runs(plan, storage, slots=1):
    return runs_by_stage(
        planned_work(plan, plan.task, SweepFolder(Place.parse(storage) / "sweeps/tiny"), slots)
    )


@pytest.mark.parametrize(
    ("space", "changes", "towers", "projectors"),
    [
        (HEAD_LR, {}, 3 + 3, 3),  # Zero-shot shares the winner's towers, and the probe has its own.
        (HEAD_LR, {"compare": {"seeds": 2, "baselines": ["zero_shot"]}, "final_fit": True}, 2 + 1, 2 + 1),
        (HEAD_LR | {"projector.lr": LR}, {}, 3 + 3, 4 + 2),
        (HEAD_LR | {"align.lr": LR}, {}, 4 + 2 + 3, 4 + 2),
        ({"align.lr": LR}, {}, 12 + 2 + 3, 12 + 2),
        (HEAD_LR | {"align.lr": {"choice": [1e-4, 1e-3]}}, {"align.lr": 1e-4}, 2 + 2 + 3, 2 + 2),
    ],
)
def test_the_plan_counts_the_search_the_repeats_and_the_baselines(
    workshop, tmp_path, space, changes, towers, projectors
):
    found = runs(unimodal(workshop, tmp_path, space, **changes), tmp_path / "runs")
    assert (found["finetune"], found["word"]) == (towers, projectors)


def test_cross_validation_calibrates_by_its_folds_and_trains_nothing_more(workshop, tmp_path):
    changes = {"refit": True, "search": {"select": "cross_val"}, "compare": {"seeds": 1, "baselines": []}}
    assert runs(workshop.plan(tmp_path, QUICK | changes), tmp_path / "runs")["word"] == 5 + 1


def test_what_is_stored_is_not_counted(workshop, tmp_path):
    plan = unimodal(workshop, tmp_path)
    before = Counter(runs(plan, tmp_path / "runs"))
    plan.ensembles[0].fit(pipeline_in(tmp_path / "runs"))
    saved = before - Counter(runs(plan, tmp_path / "runs"))
    assert (saved["finetune"], saved["word"], saved["embed"], saved["head"]) == (1, 1, 2, 0)


def test_a_search_that_goes_on_counts_only_the_projectors_that_it_lacks(workshop, tmp_path):
    plan, storage = unimodal(workshop, tmp_path, HEAD_LR | {"projector.lr": LR}), tmp_path / "runs"
    before, sweep = runs(plan, storage)["word"], SweepFolder(Place.parse(storage) / "sweeps/tiny")
    for number, lr in enumerate([1e-3, 2e-3, 1e-3]):
        sweep.write_trial(make_trial(number, params={"projector.lr": lr, "head.lr": (number + 1) * 1e-4}))
    sweep.write_trial(make_trial(3, params={"projector.lr": 3e-3, "head.scale": 2}))  # of another space
    assert runs(plan, storage)["word"] == before - 2


@settings(max_examples=25)
@given(
    trials=st.integers(1, 50),
    slots=st.sampled_from([1, 2, 5, 16, 64]),
    sharing=st.integers(1, 5),
    heads=st.sampled_from([2, math.inf]),
)
def test_no_search_trains_more_projectors_than_the_plan_says(trials, slots, sharing, heads):
    head = HEAD_LR if heads == math.inf else {"head.lr": {"choice": [1e-4, 1e-3]}}
    spec = spec_of(head | {"projector.lr": LR}, heads_per_projector=sharing)
    ledger, running = ledger_of(spec, trials), []
    ledger.slots = slots
    while ledger.waiting or running:
        while len(running) < slots and (record := ledger.begin()):
            running.append(record)
        ledger.end(succeed(running.pop(0)))
    trained = len({record.params["projector.lr"] for record in ledger.records.values()})
    assert min(3, trials) <= trained <= most_projectors(spec, trials, slots, heads)


def test_a_rehearsal_gives_outputs_of_the_real_sizes_from_a_few_steps(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr("widin.training.loop.REHEARSED_SECONDS", 0)
    endless = {"align.epochs": 10**6, "projector.epochs": 10**6}
    ensemble = workshop.ensemble(workshop.separate_towers("finetune") | endless)
    rehearsal = Rehearsal(Place.parse(tmp_path), InProcess(CPU))
    word = next(step for step in ensemble.steps if step.stage.name == "word")
    assert Computation(rehearsal)(word)["worded"].shape == (1, 30, 32)
    timings = {stage_id.partition("-")[0]: timing for stage_id, timing in rehearsal.timings.items()}
    assert all(timings[name].training > 100 * timings[name].fixed > 0 for name in ("finetune", "word"))
    assert timings["embed"].size == 4 * (32 + 1)
