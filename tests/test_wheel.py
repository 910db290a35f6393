import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.datasets import make_folders
from tests.support.models import tiny_clip

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_finds_its_specs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for package in ("widin", "orchestrator", "search_spaces"):
        for file in (ROOT / package).rglob("*.*"):
            assert file.suffix == ".pyc" or (tmp_path / "site" / file.relative_to(ROOT)).is_file()

    settings = [f"data.root={make_folders(tmp_path / 'images')}", "data.source=photo"]
    settings += [f"encoders={{image: '{tiny_clip(tmp_path / 'clip')}'}}"]
    checked = subprocess.run(
        [
            sys.executable,
            "-m",
            "orchestrator",
            "check",
            "auto",
            "--json",
            *(f"--set={one}" for one in settings),
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path)},
        check=True,
        capture_output=True,
    )
    assert json.loads(checked.stdout)["selection"] == "shifted_val"
