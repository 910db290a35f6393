import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import close_session, constants
from safetensors.torch import load_file

from orchestrator.runtime.overrides import environment
from tests.support import models
from tests.support.encoder_zoo import edit_json, folder_of, pictures, towers
from widin.core.errors import InputError
from widin.encoders import (
    EncoderRef,
    embed_pictures,
    load_image,
    load_image_tower,
    load_text,
    save_image_tower,
)
from widin.encoders.files import Files


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and no network."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def cache_as_latest(hub_cache, commit, seed):
    """A tiny ViT, laid out as the hub's client caches the main branch of lab/vit."""
    repository = hub_cache / "models--lab--vit"
    snapshot = repository / "snapshots" / commit
    models.tiny_vit(snapshot, seed)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)
    return snapshot


def embedded(ref):
    return embed_pictures(load_image(ref), pictures(1), "cpu", "fp32")


def test_only_a_models_own_towers_are_joint(zoo):
    assert towers(zoo("clip")).joint
    assert towers(zoo("clip"), zoo("clip")) == towers(zoo("clip"))
    assert not towers(zoo("clip"), zoo("siglip")).joint
    alone = towers(zoo("vit"))
    assert (alone.text, alone.joint) == (None, False)
    apart = towers(zoo("vit"), zoo("clip"))
    assert (apart.text, apart.joint) == (towers(zoo("clip")).text, False)


@pytest.mark.parametrize("kind", ["clip", "open_clip", "timm_vit"])
def test_the_fingerprint_follows_contents_not_location(zoo, copy_of, kind):
    copy = copy_of(kind)
    (folder_of(copy) / "README.md").write_text("notes")
    assert towers(copy).image.fingerprint == towers(zoo(kind)).image.fingerprint
    {"clip": models.tiny_clip, "open_clip": models.tiny_open_clip, "timm_vit": models.tiny_timm}[kind](
        folder_of(copy), seed=1
    )
    assert towers(copy).image.fingerprint != towers(zoo(kind)).image.fingerprint


@pytest.mark.parametrize(
    ("file", "change", "image_changes", "text_changes"),
    [
        ("config.json", {"transformers_version": "9"}, False, False),
        ("config.json", {"projection_dim": 8}, True, True),
        ("preprocessor_config.json", {"image_mean": [0, 0, 0]}, True, False),
        ("tokenizer_config.json", {"pad_token": "!"}, False, True),
    ],
)
def test_each_tower_is_fingerprinted_by_its_own_files(copy_of, file, change, image_changes, text_changes):
    name = copy_of("clip")
    before = towers(name)
    edit_json(folder_of(name) / file, **change)
    after = towers(name)
    assert (after.image.fingerprint != before.image.fingerprint) == image_changes
    assert (after.text.fingerprint != before.text.fingerprint) == text_changes


def test_golden_fingerprint(tmp_path):
    """Stage keys are made from it: a change here makes every user compute everything again."""
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    (tmp_path / "vocab.txt").write_text("dog")
    ref = EncoderRef.of("hf:any", Files(str(tmp_path), None, ("config.json", "vocab.txt")), pooling="cls")
    assert ref.fingerprint[:16] == "dd118de505a95616"


def test_a_cached_hub_model_resolves_offline_and_stays_pinned(zoo, hub_cache):
    cache_as_latest(hub_cache, "a" * 40, seed=0)
    pinned, local = towers("hf:lab/vit").image, towers(zoo("vit")).image
    cache_as_latest(hub_cache, "b" * 40, seed=1)
    assert pinned.fingerprint == local.fingerprint != towers("hf:lab/vit").image.fingerprint
    assert torch.equal(embedded(pinned), embedded(local))


@pytest.mark.parametrize(
    ("library", "absent"),
    [
        ("hf", "config.json"),
        ("hf", "preprocessor_config.json"),
        ("hf", "model.safetensors"),
        ("timm", "config.json"),
    ],
)
def test_a_partly_cached_model_is_named_as_the_cause(hub_cache, library, absent):
    snapshot = cache_as_latest(hub_cache, "a" * 40, seed=0)
    (snapshot / absent).unlink()
    with pytest.raises(InputError, match="only a part of the model is cached"):
        towers(f"{library}:lab/vit")
    with pytest.raises(InputError, match=absent) as of_a_folder:
        towers(f"{library}:{snapshot}")
    assert "cached" not in str(of_a_folder.value).replace(str(snapshot), "")


@pytest.mark.slow
def test_resolving_imports_no_model_library(zoo):
    script = (
        "import sys; from widin.encoders import *; resolve(EncodersConfig(image=sys.argv[1]));"
        "print({'transformers', 'open_clip', 'timm', 'torchvision'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, zoo("clip")], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("facebook/dinov2-small", "Write hf:facebook/dinov2-small"),
        ("openclip:ViT-B-32/openai", "Did you mean 'open_clip'"),
        ("hf:", "names no model"),
        ("hf:lab/absent", "Check the spelling"),
        ("hf:/no/such/folder", "neither a model's folder nor a hub id"),
        ("timm:resnet18x", "Did you mean 'resnet18'"),
        ("timm:resnet18.a1_in1kk", "Did you mean 'resnet18.a1_in1k'"),
        ("open_clip:vit-l-14/openai", "Did you mean 'ViT-L-14'"),
        ("open_clip:zzzz/openai", "Choose from: .*EVA02-B-16"),
        ("open_clip:ViT-L-14/opnai", "Did you mean 'openai'"),
        ("open_clip:ViT-L-14", "would be random.*openai"),
    ],
)
def test_a_wrong_name_is_refused_with_the_fix(name, fix):
    with pytest.raises(InputError, match=fix) as refusal:
        towers(name)
    assert refusal.value.key == "encoders.image"


@pytest.mark.parametrize(
    ("image", "text", "settings", "key", "cause"),
    [
        ("bert", None, {}, "image", "is a text model"),
        ("owlvit", None, {}, "image", "not supported"),
        ("vit", "vit", {}, "text", "no supported text tower"),
        ("vit", "timm_vit", {}, "text", "no text tower"),
        ("clip", None, {"text_pooling": "mean"}, "text_pooling", "its own way"),
        ("vit", None, {"image_weights": "a.pth"}, "image_weights", "hf:FOLDER"),
        ("timm_vit", None, {"image_weights": "a.pth"}, "image_weights", "no checkpoint file"),
        ("timm_vit", None, {"image_weights": "a.pth", "pretrained": False}, "pretrained", "remove one"),
    ],
)
def test_a_model_in_the_wrong_place_is_refused(zoo, image, text, settings, key, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        towers(zoo(image), text and zoo(text), **settings)
    assert refusal.value.key == f"encoders.{key}"


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("config.json", "no config.json"),
        ("preprocessor_config.json", "image processor"),
        ("tokenizer.json", "no tokenizer files"),
        ("model.safetensors", "no model.safetensors"),
    ],
)
def test_a_missing_or_cut_file_is_named(copy_of, file, cause):
    name = copy_of("clip")
    path = folder_of(name) / file
    for content in (path.read_bytes()[:-20], b"null"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{file} (is not valid|is damaged|does not hold)"):
            towers(name)
    path.unlink()
    with pytest.raises(InputError, match=cause):
        towers(name)


def test_a_missing_shard_is_named(copy_of):
    folder = folder_of(name := copy_of("vit"))
    shards = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}
    (folder / "model.safetensors").rename(folder / shards["a"])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(InputError, match=f"lacks {shards['b']}"):
        towers(name)


def test_a_pickle_is_read_only_when_allowed(zoo, copy_of):
    name = copy_of("vit")
    weights = folder_of(name) / "model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(InputError, match="allow_pickle: true"):
        towers(name)
    assert torch.equal(embedded(towers(name, allow_pickle=True).image), embedded(towers(zoo("vit")).image))


def test_a_models_own_code_runs_only_when_trusted(zoo, copy_of, tmp_path, monkeypatch):
    from transformers import dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    name = copy_of("dinov2")
    (folder_of(name) / "own.py").write_text(
        "from transformers import Dinov2Config, Dinov2Model\n"
        "class OwnConfig(Dinov2Config):\n    model_type = 'own'\n"
        "class OwnModel(Dinov2Model):\n    config_class = OwnConfig\n"
    )
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    edit_json(folder_of(name) / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(InputError, match="trust_code: true"):
        towers(name)
    assert not (tmp_path / "modules").exists()
    encoder = load_image(towers(name, trust_code=True, pretrained=False).image)
    save_image_tower(encoder, tmp_path / "saved")
    with pytest.raises(InputError, match="trust_code=True"):
        load_image_tower(tmp_path / "saved")
    pixels = torch.ones(1, 3, 32, 32)
    assert torch.equal(load_image_tower(tmp_path / "saved", trust_code=True)(pixels), encoder(pixels))


def test_pooling_can_be_overridden_and_is_never_guessed(zoo, copy_of):
    name, image = copy_of("sentence_bert"), zoo("vit")
    assert towers(image, name).text.fingerprint != towers(image, zoo("bert")).text.fingerprint
    (folder_of(name) / "modules.json").write_text(
        json.dumps([{"type": "sentence_transformers.models.Dense"}])
    )
    with pytest.raises(InputError, match=r"pooling and Dense.*text_pooling"):
        towers(image, name)
    overridden, plain = towers(image, name, text_pooling="cls").text, towers(image, zoo("bert")).text
    assert torch.equal(load_text(overridden).encode(["a dog"]), load_text(plain).encode(["a dog"]))


def test_offline_a_pooling_that_the_cache_lacks_is_not_guessed(zoo, hub_cache):
    snapshot = hub_cache / "models--lab--sentences/snapshots" / ("a" * 40)
    models.tiny_bert(snapshot, pooling=None)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(snapshot.name)
    with pytest.raises(InputError, match=r"online, or set encoders\.text_pooling"):
        towers(zoo("vit"), "hf:lab/sentences")
    config = json.loads((snapshot / "config.json").read_text())
    (snapshot / "config.json").write_text(json.dumps(config | {"architectures": ["BertForMaskedLM"]}))
    assert towers(zoo("vit"), "hf:lab/sentences").text.architecture["pooling"] == "cls"


def test_a_hub_behind_a_failing_proxy_is_a_message(hub_cache, monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(502)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", f"https://{address}")
        close_session()  # The next one reads the environment again.
        try:
            with (
                environment(https_proxy=f"http://{address}", no_proxy=None, NO_PROXY=None),
                pytest.raises(InputError, match=r"proxy.*502"),
            ):
                towers("hf:lab/vit")
        finally:
            close_session()
            proxy.shutdown()
