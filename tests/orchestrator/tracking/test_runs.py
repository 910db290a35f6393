import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.report.opening import Opening
from orchestrator.storage.place import Place
from orchestrator.tracking.connection import default_uri, display_uri
from orchestrator.tracking.runs import (
    DESCRIPTION,
    LONGEST_VALUE,
    Outcome,
    Parent,
    legal_key,
    model_card,
    progress_points,
    sweep_content,
    trial_content,
)
from tests.support.sweeps import make_record, make_results, make_trial


def test_importing_loads_no_heavy_library():
    heavy = "{'mlflow', 'matplotlib', 'jinja2'} & set(sys.modules)"
    code = f"import sys, orchestrator.tracking, orchestrator.report; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ann:s3cret@mlflow.example/team", "https://mlflow.example/team"),
        ("postgresql://ann:s3/c@ret@db.example/runs", "postgresql://db.example/runs"),
        ("mysql://db.example/runs?password=s3cret&ssl=1", "mysql://db.example/runs?password=***&ssl=1"),
        ("sqlite:////home/ann@lab/mlflow.db", "sqlite:////home/ann@lab/mlflow.db"),
    ],
)
def test_a_shown_uri_has_no_credentials(uri, shown):
    assert display_uri(uri) == shown


def test_each_remote_storage_has_its_own_local_database(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = default_uri(Place("s3://bucket/a")), default_uri(Place("s3://bucket/b"))
    assert first != second
    assert first.startswith(f"sqlite:///{tmp_path}/widin-orch/")


@pytest.mark.slow
@given(st.lists(st.lists(st.text(), min_size=1, max_size=3).map(tuple), unique=True))
@example([("a@b",), ("a'b",), ("a_b",), ("a/b",), ("a", "b"), ("",), (".",), ("..", "x"), ("..a",)])
@example([("x" * 300 + "a",), ("x" * 300 + "b",), ("a",), ("a ",)])
def test_keys_are_legal_and_stay_apart(names):
    from mlflow.utils.validation import _validate_metric_name, _validate_param

    keys = [legal_key(*parts) for parts in names]
    for key in keys:
        _validate_metric_name(key)
        _validate_param(key, "value")
    assert len(set(keys)) == len(names)


def test_a_legal_key_is_kept():
    assert legal_key("result", "best", "Real World", "猫", "head.lr") == "result/best/Real World/猫/head.lr"


def test_progress_waits_for_an_earlier_trial():
    trials = {n: make_trial(n, objective=value) for n, value in enumerate([70, 90, 80, 0, 95])}
    trials[3] = make_trial(3, "running")

    def best(complete):
        points = progress_points(trials, complete)
        return [(point.step, point.value) for point in points if point.key == "search/best_objective"]

    assert best(complete=False) == [(0, 70), (1, 90), (2, 90)]
    assert best(complete=True) == [(0, 70), (1, 90), (2, 90), (4, 95)]


def test_no_secret_reaches_a_run():
    address = "https://ann:s3cret@host.example/x?token=s3cret"
    record = make_record(settings={"data.root": address, "more": [address]}, state="failed", error=address)
    trial = make_trial(0, "failed", error=f"Cannot reach {address}")
    text = repr(
        [
            sweep_content(record, None, Parent("1", "a", "uri")),
            trial_content(record, trial, Parent("1", "a", "uri"), False),
        ]
    )
    assert "host.example" in text
    assert "s3cret" not in text


def test_a_long_table_is_cut_to_what_mlflow_holds():
    methods = {"best" if n == 0 else f"m{n}": (f"method {n}", 0.5, 2) for n in range(90)}
    results, _ = make_results(methods=methods, images=7)
    description = sweep_content(
        make_record(),
        Outcome(results, Opening(None, "Model.", ["Good."], [], [], None), [0], 0),
        Parent("1", "a", "uri"),
    ).tags[DESCRIPTION]
    assert len(description) <= LONGEST_VALUE
    assert description.endswith("|\n\nThe rest is in report.html.")


def test_a_model_of_several_trials_names_the_trial_of_each_value():
    results, _ = make_results([make_trial(number, params={"head.lr": number}) for number in range(3)])
    card = model_card(
        Outcome(results, Opening(None, "Model.", [], [], [], None), [2, 0], 0), Parent("1", "a", "uri")
    )
    assert card.params == {"trial-000/head.lr": "0", "trial-002/head.lr": "2"}


@pytest.mark.parametrize(
    ("rule", "changes", "said"),
    [("source_val", {"curves": {}}, "has no training curve"), ("cross_val", {}, "of its last fold")],
)
def test_a_trial_says_what_its_curves_are(rule, changes, said):
    content = trial_content(make_record(selection=rule), make_trial(0, **changes), Parent("1", "a", ""), True)
    assert said in content.tags[DESCRIPTION]
