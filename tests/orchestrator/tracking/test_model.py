import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import widin
from orchestrator.storage.results import Results
from orchestrator.tracking.connection import default_uri
from orchestrator.tracking.mirror import rebuild
from tests.support.mlflow_runs import runs_of
from tests.support.sweeps import finished_sweep

pytestmark = pytest.mark.slow

PREDICT = """
import base64, json, sys
from pathlib import Path
import mlflow, numpy, pandas
from PIL import Image
snippet, *paths = sys.argv[1:]
exec(snippet, pasted := {})
model = pasted["model"]
contents = [Path(path).read_bytes() for path in paths]
texts = [base64.b64encode(content).decode() for content in contents]
inputs = [
    texts,
    contents,
    [Image.open(path) for path in paths],
    numpy.array(texts),
    pandas.DataFrame({"file": texts}),
    pandas.DataFrame({"id": range(len(paths)), "image": contents}),
    texts[0],
]
print(json.dumps([model.predict(images).to_dict("list") for images in inputs]))
for path in (paths[0], Path(paths[0])):
    try:
        model.predict([path])
    except mlflow.MlflowException as error:
        assert "use widin.load" in str(error)
    else:
        sys.exit("It read a path.")
assert mlflow.pyfunc.PyFuncModel.predict.__module__ == "mlflow.pyfunc"
assert "orchestrator" not in sys.modules
"""


def test_the_logged_model_predicts_as_the_saved_one(storage, client, workshop, tmp_path):
    sweep = finished_sweep(storage)
    shutil.copytree(workshop.saved_model, (sweep / "model").local)
    paths = [str(tmp_path / f"{number}.png") for number in range(4)]
    for path, colour in zip(paths, ("red", "blue", "white", "black"), strict=True):
        Image.new("RGB", (40, 30), colour).save(path)
    expected = widin.load((sweep / "model").local).predict(paths)
    assert np.ptp([answer.score for answer in expected]) > 1e-3

    rebuild(storage, default_uri(storage))
    note = runs_of(client)[0].data.tags["mlflow.note.content"]
    snippet = "\n".join(line[4:] for line in note.splitlines() if line.startswith("    "))
    shutil.copy(paths[0], tmp_path / "photo.jpg")
    command = [sys.executable, "-c", PREDICT, snippet, *paths]
    answers = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for answer, wanted in zip(answers, [expected] * 6 + [expected[:1]], strict=True):
        assert answer["label"] == [one.label for one in wanted]
        assert answer["score"] == pytest.approx([one.score for one in wanted], abs=1e-5)
    assert not [name for name in (storage / "mlflow-artifacts").files() if name.endswith((".pkl", ".pyc"))]
    parent = runs_of(client)[0].info
    (listed,) = client.search_logged_models([parent.experiment_id])
    assert (listed.source_run_id, listed.status) == (parent.run_id, "READY")
    results = Results.read(sweep / "results.json")
    assert listed.params == {
        key: str(value) for key, value in results.trials[results.best_trial].params.items()
    }
    assert {metric.key: metric.value for metric in listed.metrics} == {
        "accuracy/source": results.saved_model.source,
        "accuracy/target": results.saved_model.target,
    }
    towers = [tower.stat().st_ino for tower in storage.local.rglob("tower.safetensors")]
    assert (len(towers), len(set(towers))) == (3, 1)


def test_a_model_that_is_still_being_written_is_not_logged(storage, client):
    (finished_sweep(storage) / "model/head.safetensors").write("half")
    rebuild(storage, default_uri(storage))
    logged = {file.path for file in client.list_artifacts(runs_of(client)[0].info.run_id)}
    assert logged == {"spec.yaml", "results.json", "best.yaml"}
