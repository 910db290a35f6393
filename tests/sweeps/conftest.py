import json
import shutil

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from benchmarks.support.s3_server import PROGRAM
from orchestrator.cli.commands import cli
from orchestrator.runtime.start import connected
from tests.support.s3 import s3_server


@pytest.fixture(scope="package")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="package")
def command(request, tmp_path_factory):
    """Runs commands in this process. This folder's tests share one Ray, whose workers import torch only once."""
    if shutil.which(PROGRAM):  # Ray's workers get the keys only if it starts after the server.
        request.getfixturevalue("s3")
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
