import pytest

from orchestrator.spec.warnings import spec_warnings
from orchestrator.storage.results import AuditedTrial
from orchestrator.sweep.audit import summarise

pytestmark = pytest.mark.usefixtures("own_cache")

RANGE = {"loguniform": [1e-4, 1e-2]}


@pytest.fixture
def searching(workshop, tmp_path):
    return lambda space, changes=None: workshop.plan(tmp_path, {"search.space": space, **(changes or {})})


@pytest.mark.parametrize(
    ("space", "changes", "trials"),
    [
        ({}, {}, 1),
        ({"head.lr": RANGE}, {}, 20),
        ({"head.lr": RANGE}, {"search.trials": 7}, 7),
        ({"head.epochs": {"grid": list(range(1, 31))}}, {}, 31),
        ({"head.epochs": {"grid": [5, 60]}}, {"head.epochs": 60}, 2),
        ({"head.epochs": {"choice": [5, 60]}}, {"search.trials": 7}, 3),
        ({"head.epochs": {"randint": [1, 10**9]}}, {}, 20),
    ],
)
def test_the_number_of_trials(searching, space, changes, trials):
    assert searching(space, changes).trials == trials


@pytest.mark.parametrize(
    ("key", "stages"),
    [
        ("head.lr", ["head"]),
        ("projector.lr", ["word", "head"]),
        ("align.lr", ["align", "project", "word", "head"]),
        ("blend.zero_shot", []),
    ],
)
def test_a_trial_starts_at_the_first_stage_that_the_search_touches(searching, key, stages):
    plan = searching({key: RANGE}, {"align.mode": "linear"})
    assert [step.stage.name for step in plan.ensembles[0].steps if plan.is_searched(step)] == stages
    assert spec_warnings(plan) == []


@pytest.mark.parametrize(
    "idle",
    [
        {"loss.feature": RANGE},
        {"align.lr": RANGE},
        {"cropping.margin": RANGE},
        {"lads.lr": RANGE},
        {"head.workers": {"choice": [1, 2]}},
        {"projector.lr": RANGE | {"when": {"method": "wdin"}}},
    ],
)
def test_a_searched_key_that_cannot_matter_is_a_warning(searching, idle):
    (warning,) = spec_warnings(searching({"head.lr": RANGE} | idle))
    assert warning.startswith(f"{next(iter(idle))} is searched, but cannot change")


@pytest.mark.parametrize(
    ("cropping", "key", "idle"),
    [
        ({"guide": "center"}, "margin", True),
        ({"guide": "center"}, "center_ratio", False),
        ({"guide": "detector"}, "center_ratio", True),
        ({"guide": "detector"}, "margin", False),
        ({"guide": "detector", "augment": "multi_margin"}, "margin", True),
    ],
)
def test_a_cropping_key_is_idle_where_its_variant_ignores_it(searching, workshop, cropping, key, idle):
    changes = {"cropping": cropping | {"detector": workshop.owlvit}}
    assert bool(spec_warnings(searching({f"cropping.{key}": RANGE}, changes))) == idle


def test_a_loss_that_may_be_switched_off_is_not_idle(searching):
    assert spec_warnings(searching({"loss.feature": {"choice": [0, 2]}})) == []


def test_averaged_heads_are_among_the_recipes_that_must_fit_the_cluster(searching):
    plan = searching({}, {"blend.average_with": [{"head.workers": 64}]})
    assert max(step.workers for ensemble in plan.ensembles for step in ensemble.steps) == 64


def test_a_key_of_a_searched_method_is_not_idle(searching):
    space = {"method": {"choice": ["widin", "lads"]}, "lads.lr": RANGE | {"when": {"method": "lads"}}}
    assert spec_warnings(searching(space)) == []


def test_prompts_for_an_unknown_domain_are_a_warning(searching):
    (warning,) = spec_warnings(
        searching({}, {"method": "lads", "prompts.domains": {"sketches": ["{class}"]}})
    )
    assert "Did you mean 'sketch'?" in warning


def test_run_drops_the_search_and_takes_another_name(workshop, tmp_path):
    plan = workshop.plan(tmp_path, {"search": {"trials": 9, "space": {"head.lr": RANGE}}}, search=False)
    assert (plan.spec.name, plan.trials, spec_warnings(plan)) == ("tiny-run", 1, [])


def test_default_baselines_are_those_that_the_encoders_allow(searching, workshop):
    assert list(searching({}).rows) == ["zero_shot", "linear_probe"]
    assert list(searching({}, {"encoders.image": workshop.vit, "method": "linear_probe"}).rows) == [
        "linear_probe"
    ]


def test_only_the_oracle_shows_a_search_any_test_image(searching):
    def seen(plan):
        return {
            *plan.task.train.digests,
            *(one for eval_set in plan.eval_sets.values() for one in eval_set.pictures.digests),
        }

    honest, oracle = searching({}), searching({}, {"search.select": "oracle"})
    tests = {one for domain in ("photo", "sketch") for one in honest.index.select(domain, "test").digests}
    assert not seen(honest) & tests
    assert seen(oracle) & tests
    assert "Oracle" in spec_warnings(oracle)[0]


def test_an_audit_gives_the_regret_and_the_rank_correlation():
    figures = [(2, 99, 70), (0, 98, 75), (1, 97, 60)]
    audit = summarise([AuditedTrial(number=n, objective=own, target=target) for n, own, target in figures])
    assert (audit.chosen, audit.regret, audit.spearman) == (2, 5, pytest.approx(0.5))
    assert summarise([AuditedTrial(number=n, objective=100, target=n) for n in range(3)]).spearman is None
