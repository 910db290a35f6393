"""The commands that need no cluster."""

import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from orchestrator.cli.commands import cli
from orchestrator.spec.bundled import bundled_spec
from orchestrator.spec.reading import read_spec
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def in_a_process(folder, *arguments):
    """The finished process, the packages that it imported, and its own messages."""
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    return done, imported, re.sub(r"(?m)^import time:.*\n", "", done.stderr)


def test_help_imports_nothing_heavy(tmp_path):
    done, imported, _ = in_a_process(tmp_path, "--help")
    assert done.returncode == 0
    assert "sweep quickstart" in done.stdout
    assert "click" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna", "numpy", "pyarrow", "pydantic"}


@pytest.mark.parametrize("command", ["check", "sweep", "study"])
def test_a_wrong_key_exits_2_before_torch_is_imported(tmp_path, command):
    (tmp_path / "bad.yaml").write_text("extends: quickstart\nhead: {epocs: 3}\n")
    done, imported, messages = in_a_process(tmp_path, command, "bad.yaml")
    assert done.returncode == 2
    assert re.fullmatch(r"Error: .*bad\.yaml, line 2: head\.epocs: .*Did you mean 'epochs'\?\n", messages)
    assert "pydantic" in imported
    assert not imported & {"torch", "ray", "mlflow"}


@pytest.mark.slow
def test_a_bad_spec_exits_2_before_ray_is_imported(tmp_path):
    (tmp_path / "bad.yaml").write_text("encoders: {image: 'hf:./absent'}\ndata:\n  root: absent\n")
    done, imported, messages = in_a_process(tmp_path, "sweep", "bad.yaml")
    assert done.returncode == 2
    assert re.fullmatch(r"Error: .*bad\.yaml, line 3: data\.root: .* does not exist\..*\n", messages)
    assert "torch" in imported
    assert not imported & {"ray", "mlflow"}
    assert not (tmp_path / "runs").exists()


def test_check_imports_none_of_the_engines(workshop, tmp_path):
    workshop.spec(tmp_path, {"search.space": {"head.lr": {"choice": [0.1, 0.2]}}})
    done, imported, _ = in_a_process(tmp_path, "check", "tiny.yaml")
    assert done.returncode == 0
    assert not imported & {"ray", "mlflow", "optuna", "transformers", "torchvision", "matplotlib"}


def test_check_shows_the_data_and_the_plan(workshop, tmp_path):
    workshop.spec(tmp_path, {"search.space": {"head.lr": {"choice": [0.1, 0.2]}}})
    described = json.loads(invoke("check", tmp_path / "tiny.yaml", "--json", "--set", "head.workers=2"))
    assert described["classes"] == ["goldfish", "ostrich", "tench"]
    assert sum(described["counts"]["photo"].values()) == described["counts"]["sketch"]["test"] == 42
    assert [stage["stage"] for stage in described["stages"]] == [
        "embed",
        "anchors",
        "word",
        "head",
        "probe",
        "score",
    ]
    assert described["stages"][3] == {
        "stage": "head",
        "searched": True,
        "workers": 2,
        "runs": described["trials"] + 2,
    }
    assert described["trials"] == 3
    assert "The spec is valid." in invoke("check", tmp_path / "tiny.yaml")


def test_init_copies_a_bundled_spec_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke("init", "quickstart")
    assert read_spec("quickstart.yaml")[0] == read_spec(str(bundled_spec("quickstart")))[0]
    with pytest.raises(InputError, match="exists already"):
        invoke("init", "quickstart")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["check", "quickstrat"], "Did you mean 'quickstart'"),
        (["check", "."], "neither a file nor a bundled spec"),
        (["status", "."], "holds no sweep"),
        (["clean"], "holds no stages"),
        (["predict", "model", "."], "no image"),
    ],
)
def test_a_wrong_argument_is_bad_input(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=complaint):
        invoke(*arguments)


def test_run_says_that_it_ignores_search_options(tmp_path):
    options = ["--trials", "9", "--set", "search.prune=true", "--set", "search.select=oracle"]
    options += ["--set", "search.balance=true"]
    result = CliRunner().invoke(cli, ["run", str(tmp_path / "absent.yaml"), *options])
    assert "`run` does not search, so it ignores search.prune, --trials." in result.stdout
