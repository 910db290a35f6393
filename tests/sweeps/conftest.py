import json

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from orchestrator.cli.commands import cli
from orchestrator.runtime.start import connected


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Runs commands in this process. They share one Ray, whose workers then import torch only once."""
    folder = tmp_path_factory.mktemp("ray")

    def run(*arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)  # Downloaded models stay where they are.
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        with connected(None, folder / "ray.log"):
            yield run


@pytest.fixture(scope="session")
def results_of():
    return lambda storage, name: json.loads((storage / "sweeps" / name / "results.json").read_text())
