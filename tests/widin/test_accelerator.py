"""What would fail on a GPU and pass on the CPU, found without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.accelerated import FAULTS, OTHERS, RECIPES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerator")
    program = [sys.executable, "-m", "tests.support.accelerated", str(folder)]
    subprocess.run(program, cwd=Path(__file__).parents[2], check=True, timeout=600)
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.parametrize("name", [*RECIPES, *(run.__name__ for run in OTHERS)])
def test_the_accelerator_agrees_with_the_cpu(outcomes, name):
    outcome = outcomes[name]
    assert "error" not in outcome, outcome["error"]
    assert outcome["operations"] > 500
    assert outcome["found"] == pytest.approx(outcome["expected"], abs=0.02 if name == "bf16" else 1e-4)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_that_the_cpu_lets_pass_is_caught(outcomes, fault):
    assert outcomes[fault]["expected"] == outcomes["linear_probe"]["expected"]
    refusal = outcomes[fault]["error"].splitlines()[-1]
    assert "Refused" in refusal
    assert fault in refusal
