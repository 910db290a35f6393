import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.datasets import make_folders
from tests.support.models import tiny_clip

ROOT = Path(__file__).parents[1]


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def python(site):
    """Runs beside a copy of the examples, with the wheel's packages ahead of the checkout's."""
    folder = shutil.copytree(ROOT / "examples", site.parent / "examples")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_holds_every_file_and_is_what_runs(site, python):
    for package in ("widin", "orchestrator", "search_spaces"):
        for file in (ROOT / package).rglob("*.*"):
            assert file.suffix == ".pyc" or (site / file.relative_to(ROOT)).is_file()
    assert python("-c", "import orchestrator; print(orchestrator.__file__)").startswith(str(site))


def test_it_finds_its_specs_outside_the_checkout(python, tmp_path):
    settings = [f"data.root={make_folders(tmp_path / 'images')}", "data.source=photo"]
    settings += [f"encoders={{image: '{tiny_clip(tmp_path / 'clip')}'}}"]
    checked = python("-m", "orchestrator", "check", "auto", "--json", *(f"--set={one}" for one in settings))
    assert json.loads(checked)["selection"] == "cross_val"


def test_the_example_method_is_searched(python):
    printed = python("-m", "orchestrator", "sweep", "shrunk_lda.yaml", "--tracking-uri", "none")
    assert len(re.findall(r"Trial \d complete .* plugins.shrunk_lda.shrinkage=", printed)) == 6
    assert "The saved model is a shrunk LDA classifier" in printed


@pytest.mark.long
def test_the_notebook_runs_and_leaves_its_process_as_it_was(python):
    """It starts Ray twice. Then the caller starts one of its own, which must outlive a search."""
    program = """
import os, runpy, signal
state = lambda: (dict(os.environ), [signal.getsignal(one) for one in sorted(signal.valid_signals())])
signal.signal(signal.SIGTERM, print)
before = state()
cells = runpy.run_path("notebook.py")
assert state() == before, set(state()[0].items()) ^ set(before[0].items())
assert list(cells["sweep"].trials["state"]) == ["complete"] * 4
assert cells["study"].table.notna().all(axis=None)

import orchestrator, ray
from orchestrator.runtime.embedded import embedded  # ray.init, but contacting nothing
with embedded():
    before = state()
    assert len(orchestrator.run_sweep(cells["spec"], trials=5, tracking_uri="none").trials) == 5
    assert state() == before
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
"""
    assert "Prediction(label=" in python("-c", program)
