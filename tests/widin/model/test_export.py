import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import widin
from orchestrator.cli.commands import cli
from tests.support.encoder_zoo import ZOO
from tests.support.workshop import CLASSES
from widin.core.errors import InputError
from widin.encoders import EncodersConfig, load_image, resolve
from widin.model.export import classify, export_onnx
from widin.model.export.preprocessing import steps_of
from widin.model.folder import save

pytestmark = pytest.mark.slow

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "widin", "onnx", "transformers"]))
from classify import Classifier
print(json.dumps({name: one.tolist() for name, one in Classifier().run(sys.argv[1:]).items()}))
"""


def test_an_exported_mix_runs_without_pytorch_and_agrees(workshop, tmp_path):
    heads = {"zero_shot": 0.5, "average_with": [{"method": one} for one in ("widin", "tip_adapter", "mlp")]}
    members = [
        {"weight": 3, "changes": {"blend": heads}},
        {"weight": 1, "changes": {"encoders.image": workshop.resnet}},
    ]
    model = workshop.save_calibrated(tmp_path / "model", {"members": members})
    CliRunner().invoke(cli, ["export", str(model), "--onnx", str(tmp_path / "out")], catch_exceptions=False)
    Image.new("RGBA", (90, 21), (200, 0, 0, 90)).save(tmp_path / "veiled.png")
    files = [*map(str, workshop.eval_set.pictures.files()), str(tmp_path / "veiled.png")]
    found = json.loads(subprocess.check_output([sys.executable, "-c", ALONE, *files], cwd=tmp_path / "out"))
    classifier = widin.load(model, "cpu")
    np.testing.assert_allclose(found["probabilities"], classifier.predict_proba(files), atol=1e-3)
    assert found["sure"] == classifier.is_sure(files).tolist()
    printed = subprocess.check_output([sys.executable, tmp_path / "out/example.py", files[0]], text=True)
    assert f": {classifier.predict(files[0])[0].label} (" in printed


@pytest.mark.parametrize("kind", ["clip", "siglip", "dinov2", "open_clip", "timm_resnet"])
@pytest.mark.parametrize("framing", ["auto", "crop"])
def test_each_librarys_preprocessing_is_reproduced(kind, framing, tmp_path):
    encoder = load_image(resolve(EncodersConfig(image=ZOO[kind].build(tmp_path), framing=framing)).image)
    picture = Image.fromarray(np.random.default_rng(1).integers(0, 256, (77, 190, 3), np.uint8))
    np.testing.assert_allclose(
        classify.pixels_of(picture, steps_of(encoder)), encoder.preprocess(picture), atol=1e-4
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"widin.classify_from": "worded"}, "text tower"), ({"cropping.guide": "center"}, "crops")],
)
def test_a_model_that_no_graph_holds_is_refused(workshop, tmp_path, changes, reason):
    save(workshop.fit(changes), CLASSES, tmp_path / "model", {})
    with pytest.raises(InputError, match=f"cannot be exported.*{reason}"):
        export_onnx(widin.load(tmp_path / "model", "cpu"), tmp_path / "out")
    assert not (tmp_path / "out").exists()
