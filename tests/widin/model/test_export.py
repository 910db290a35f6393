import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import widin
from orchestrator.cli.commands import cli
from tests.support.encoder_zoo import ZOO
from tests.support.workshop import CLASSES
from widin.core.errors import InputError
from widin.encoders import EncodersConfig, load_image, resolve
from widin.model.export import classify, graph
from widin.model.export.graph import _heads_difference, export_onnx
from widin.model.export.preprocessing import steps_of
from widin.model.folder import save
from widin.model.head import Head
from widin.model.layers import KINDS, UNIT, Layer, new_mlp, unit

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
    Image.open(files[0]).save(phone := tmp_path / "phone.heic")
    printed = subprocess.check_output([sys.executable, tmp_path / "out/example.py", phone], text=True)
    assert f": {classifier.predict(phone)[0].label} (" in printed


def test_int8_gives_small_towers_that_agree_and_is_refused_where_they_do_not(workshop, tmp_path, monkeypatch):
    members = [{"weight": 1}, {"weight": 1, "changes": {"encoders.image": workshop.resnet}}]
    model, out = workshop.save_calibrated(tmp_path / "model", {"members": members}), tmp_path / "out"
    CliRunner().invoke(cli, ["export", str(model), "--onnx", str(out), "--int8"], catch_exceptions=False)
    classifier, files = widin.load(model, "cpu", precision="fp32"), workshop.eval_set.pictures.files()
    gaps = np.abs(classify.Classifier(out).predict_proba(files) - classifier.predict_proba(files))
    assert 1e-6 < gaps.max() < 0.02
    Image.open(files[0]).resize((1600, 1200)).save(photograph := tmp_path / "photograph.jpg")
    exported = classify.Classifier(out)
    assert max(classify.as_rgb(photograph, None, exported.settings["least_side"]).size) < 1600
    assert np.abs(exported.predict_proba([photograph]) - classifier.predict_proba(photograph)).max() < 0.02
    monkeypatch.setattr(classify, "BATCH", 2)
    assert np.abs(exported.predict_proba(files) - classifier.predict_proba(files)).max() < 0.02
    towers = sum(file.stat().st_size for file in model.glob("*/tower.safetensors"))
    assert (out / "model.onnx.data").stat().st_size < 0.35 * towers

    before = {file.name: file.read_bytes() for file in out.iterdir()}
    monkeypatch.setattr(graph, "INT8_TOLERANCE", 1e-6)
    with pytest.raises(InputError, match="without --int8"):
        export_onnx(classifier, out, int8=True)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before


def test_every_kind_of_layer_agrees_in_onnx_at_every_batch_size(workshop, tmp_path):
    generator, width = torch.Generator().manual_seed(0), 32

    def random(*shape):
        return torch.randn(shape, generator=generator)

    classify_rows = Layer("linear", {"weight": random(3, width)})
    # Many keys for each class, and all close, as in a real cache.
    keys, labels = unit(1 + 0.3 * random(600, width)), torch.arange(600) % 3
    chains = [
        (UNIT, Layer("cache", {"keys": keys, "labels": labels}, {"classes": 3, "beta": 5.5})),
        (Layer("centred", {"centre": random(width)}), Layer("relu"), Layer("gelu"), classify_rows),
        (
            UNIT,
            Layer("residual", new_mlp(width, 8, width, generator)),
            Layer("mlp", new_mlp(width, 8, 3, generator)),
        ),
        (
            Layer("columns", {}, {"start": 0, "stop": 8}),
            Layer("cosine", {"weight": random(3, 8)}, {"temperature": 1}),
        ),
    ]
    guided = {
        "sentences": unit(random(3, 2, width)),
        "query": random(width, width),
        "log_temperature": random(1),
    }
    chains.append((Layer("guided", guided | new_mlp(width, 8, 3, generator)),))
    plain = workshop.fit({"method": "zero_shot"})
    members = [replace(plain.members[0], head=Head.sum([(0.3, Head.of(*chain)) for chain in chains]))]
    kinds = {layer.kind for member in members for _, layers in member.head.branches for layer in layers}
    assert kinds | {"wording"} == KINDS.keys()
    save(replace(plain, members=members), CLASSES, tmp_path, {})
    assert _heads_difference(widin.load(tmp_path, "cpu").opened) < 1e-4


def test_a_sum_that_races_in_onnx_runtime_is_refused(workshop, tmp_path, monkeypatch):
    def scattered(x, keys, labels, classes, beta):
        return x.new_zeros(x.shape[0], classes).index_add(1, labels, x @ keys.T)

    save(workshop.fit({"method": "tip_adapter"}), CLASSES, tmp_path, {})
    monkeypatch.setitem(KINDS, "cache", scattered)
    with pytest.raises(InputError, match="would race"):
        _heads_difference(widin.load(tmp_path, "cpu").opened)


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
