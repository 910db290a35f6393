import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.support.agreement import TOLERANCE, _error

BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "mlflow", "optuna", "orchestrator"]))
runpy.run_module("benchmarks", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.long
def test_it_runs_on_a_bare_machine_and_every_stage_agrees():
    command = [sys.executable, "-c", BARE, "gpu", "--small", "--json"]
    figures = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=900))
    assert (figures["agrees"], figures["differing"]) == (True, [])
    alone, *_, pair = figures["errors"].values()
    assert {"align", "word", "head", "finetune", "finetune in micro-batches"} <= pair.keys() < alone.keys()
    assert all(figures[f"{part}_ratio"] > 0 for part in ("embed", "projector", "head", "finetune"))


@pytest.mark.parametrize("factor", [2, torch.nan])
def test_a_gradient_that_is_off_by_the_number_of_workers_or_is_no_number_does_not_agree(factor):
    expected = [torch.ones(3), torch.ones(2)]
    assert not _error([expected[0], factor * expected[1]], expected) < TOLERANCE
