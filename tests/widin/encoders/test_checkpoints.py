"""Checkpoints that their libraries would load wrongly, with no error."""

import json
from argparse import Namespace
from fractions import Fraction

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tests.support import models
from tests.support.encoder_zoo import (
    ZOO,
    edit_json,
    folder_of,
    hf_images,
    pictures,
    timm_model,
    towers,
)
from widin.core.errors import InputError
from widin.encoders import EncodersConfig, embed_pictures, load_classifier, load_image, load_text, resolve

PICTURES = pictures(2)


def embedded(ref):
    return embed_pictures(load_image(ref), PICTURES, "cpu", "fp32")


def weights_of(name):
    return next(folder_of(name).glob("*.safetensors"))


def test_openais_weights_get_quick_gelu(zoo, monkeypatch):
    import open_clip

    # The real tag's card, over a tiny architecture that does not ask for QuickGELU itself.
    settings = json.loads((folder_of(zoo("open_clip")) / "open_clip_config.json").read_text())["model_cfg"]
    assert not open_clip.get_model_config("ViT-L-14").get("quick_gelu")
    monkeypatch.setattr(open_clip, "get_model_config", lambda _: {**settings, "quick_gelu": False})
    expected = load_text(towers(zoo("open_clip")).text).encode(["a dog"])
    for tag, quick in (("openai", True), ("laion2b_s32b_b82k", False)):
        both = towers(f"open_clip:ViT-L-14/{tag}", image_weights=weights_of(zoo("open_clip")))
        assert both.joint
        assert ("QuickGELU" in repr(load_image(both.image))) == quick
        assert torch.equal(load_text(both.text).encode(["a dog"]), expected) == quick


def test_an_open_clip_training_checkpoint_gives_both_towers(zoo, tmp_path):
    other = models.tiny_open_clip(tmp_path / "other", seed=1, quick_gelu=True)
    state = {f"module.{key}": value for key, value in load_file(weights_of(other)).items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "epoch_3.pt")
    ours = towers(zoo("open_clip"), image_weights=tmp_path / "epoch_3.pt", allow_pickle=True)
    assert torch.equal(embedded(ours.image), embedded(towers(other).image))
    assert torch.equal(load_text(ours.text).encode(["dog"]), load_text(towers(other).text).encode(["dog"]))


def test_the_longest_text_that_fits_is_read_to_its_end(zoo):
    text = load_text(towers(zoo("open_clip")).text)
    with torch.no_grad():
        expected = ZOO["open_clip"].texts(folder_of(zoo("open_clip")), ["a " * 74 + "dog"])
    worded = text.wording([("a " * 74, "")])(text.token_embedding("dog")[None])
    assert_close(worded[0], expected, atol=1e-5, rtol=1e-5)
    with pytest.raises(InputError, match="77 tokens"):
        text.wording([("a " * 75, "")])


@pytest.mark.parametrize("wording", ["exact", "stock"])
def test_a_slot_after_the_pooled_token_is_refused(zoo, wording):
    with pytest.raises(InputError, match="cannot read a word"):
        load_text(towers(zoo("clip"), wording=wording).text).wording([("a <|endoftext|> of ", "")])


def test_an_early_clip_config_with_the_wrong_end_token(zoo, copy_of):
    name = copy_of("clip")
    config = folder_of(name) / "config.json"
    edit_json(config, text_config={**json.loads(config.read_text())["text_config"], "eos_token_id": 2})
    ours, right = (load_text(towers(model).text).encode(["a # dog"]) for model in (name, zoo("clip")))
    assert torch.equal(ours, right)


def test_a_half_precision_checkpoint_runs_in_fp32(copy_of):
    name = copy_of("clip")
    save_file({key: value.half() for key, value in load_file(weights_of(name)).items()}, weights_of(name))
    edit_json(folder_of(name) / "config.json", dtype="float16")
    assert {p.dtype for p in load_image(towers(name).image).parameters()} == {torch.float32}
    assert load_text(towers(name).text).token_embedding("dog").dtype == torch.float32


def test_a_tower_first_loaded_in_inference_mode_still_gives_gradients(copy_of):
    ref = towers(copy_of("clip")).text
    with torch.inference_mode():
        text = load_text(ref)
    assert load_text(ref, torch.device("cpu")) is text
    words = torch.ones(1, text.token_dim, requires_grad=True)
    text.wording([("a ", ".")])(words).square().sum().backward()
    assert words.grad.abs().sum() > 0


@pytest.mark.parametrize("kind", ["vit", "timm_vit", "open_clip"])
@pytest.mark.parametrize("fault", ["missing", "another shape"])
def test_weights_load_strictly(copy_of, kind, fault):
    name = copy_of(kind)
    state = load_file(weights_of(name))
    key = next(key for key in state if key.endswith(("cls_token", "class_embedding")))
    del state[key]
    save_file(state if fault == "missing" else {**state, key: torch.zeros(5)}, weights_of(name))
    with pytest.raises(InputError, match=f"do not fit.*{key.rpartition('.')[2]}"):
        load_image(towers(name).image)


def test_moco_v3_vit_small_has_twelve_heads_and_imagenet_statistics(copy_of, tmp_path):
    import timm
    from torchvision import transforms

    name = copy_of("timm_vit")
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 1}
    edit_json(folder_of(name) / "config.json", architecture="vit_small_patch16_224", model_args=sizes)
    model = models.randomised(
        timm.create_model("vit_small_patch16_224", num_heads=12, num_classes=0, **sizes)
    )
    state = {f"module.base_encoder.{key}": value for key, value in model.state_dict().items()}
    extras = ("base_encoder.head.0.weight", "momentum_encoder.cls_token", "predictor.0.weight")
    state |= {f"module.{key}": torch.zeros(2, 2) for key in extras}
    torch.save({"arch": "vit_small", "state_dict": state}, tmp_path / "vit-s.pth.tar")

    with pytest.raises(InputError, match="allow_pickle: true"):
        towers(name, image_weights=tmp_path / "vit-s.pth.tar")
    ref = towers(name, image_weights=tmp_path / "vit-s.pth.tar", allow_pickle=True).image
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = [transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor(), normalise]
    assert_close(embedded(ref), model(torch.stack([transforms.Compose(steps)(p) for p in PICTURES])))
    with pytest.raises(InputError, match="no trained linear classifier"):
        load_classifier(ref)


@pytest.mark.parametrize(
    ("wrapper", "prefix", "extra"),
    [("teacher", "backbone.", "head.mlp.0.weight"), ("model", "", "decoder_embed.weight")],
    ids=["DINO", "MAE"],
)
def test_a_training_checkpoint_gives_its_backbone(zoo, tmp_path, wrapper, prefix, extra):
    other = models.tiny_timm(tmp_path / "other", seed=1, classes=0)
    state = {prefix + key: value for key, value in load_file(weights_of(other)).items()}
    torch.save({wrapper: {**state, extra: torch.zeros(1)}, "args": Namespace(lr=1)}, tmp_path / "last.pth")
    ref = towers(zoo("timm_vit"), image_weights=tmp_path / "last.pth", allow_pickle=True).image
    assert torch.equal(embedded(ref), embedded(towers(other).image))


def test_even_an_allowed_pickle_builds_no_objects(zoo, tmp_path):
    torch.save({"model": Fraction(1, 2)}, tmp_path / "objects.pth")
    with pytest.raises(InputError, match="cannot be read as plain weights"):
        towers(zoo("timm_vit"), image_weights=tmp_path / "objects.pth", allow_pickle=True)


@pytest.mark.parametrize("kind", ["timm_vit", "timm_resnet", "vit_classifier", "hf_resnet"])
def test_the_classifier_gives_the_checkpoints_own_logits(zoo, kind):
    ref, folder = towers(zoo(kind)).image, folder_of(zoo(kind))
    if kind.startswith("timm"):
        model, pixels = timm_model(f"local-dir:{folder}", PICTURES)
        expected = model(pixels)
    else:
        expected = hf_images(lambda m, x: m(x).logits, "AutoModelForImageClassification")(folder, PICTURES)
    weight, bias = load_classifier(ref)
    assert_close(embedded(ref) @ weight.T + bias, expected)


@pytest.mark.parametrize(
    ("kind", "pretrained"), [("vit", True), ("open_clip", True), ("timm_vit", False), ("hf_resnet", False)]
)
def test_a_model_with_no_trained_classifier_says_so(zoo, kind, pretrained):
    with pytest.raises(InputError, match="no trained linear classifier"):
        load_classifier(towers(zoo(kind), pretrained=pretrained).image)


@pytest.mark.parametrize("text", ["hello", "access denied", "<html>"])
def test_text_saved_as_a_checkpoint_is_refused(zoo, tmp_path, text):
    (tmp_path / "page.pth").write_text(text)
    with pytest.raises(InputError, match="cannot be read as plain weights"):
        load_image(towers(zoo("timm_vit"), image_weights=tmp_path / "page.pth", allow_pickle=True).image)


@pytest.mark.parametrize("prefix", ["_orig_mod.module.", "module._orig_mod.", "model._orig_mod."])
def test_the_keys_of_a_compiled_and_distributed_model_are_unwrapped(zoo, tmp_path, prefix):
    state = {prefix + key: value for key, value in load_file(weights_of(zoo("timm_vit"))).items()}
    save_file(state, tmp_path / "last.safetensors")
    ref = towers(zoo("timm_vit"), image_weights=tmp_path / "last.safetensors").image
    assert torch.equal(embedded(ref), embedded(towers(zoo("timm_vit")).image))


@pytest.mark.parametrize(
    ("name", "advised"),
    [
        ("open_clip:ViT-B-32", "open_clip:ViT-B-32/openai"),
        ("open_clip:ViT-B-16-SigLIP", "open_clip:ViT-B-16-SigLIP/webli"),
        ("timm:vit_base_patch32_clip_224", "timm:vit_base_patch32_clip_quickgelu_224.openai"),
        ("timm:vit_base_patch32_clip_224.openai", "timm:vit_base_patch32_clip_quickgelu_224.openai"),
    ],
)
def test_a_name_that_leaves_the_activation_or_the_pixels_in_doubt_is_refused(zoo, name, advised):
    def resolved(image, **keys):
        config = EncodersConfig(
            image=image, image_weights=weights_of(zoo("open_clip")), text=zoo("clip"), **keys
        )
        return resolve(config).image

    with pytest.raises(InputError, match=advised):
        resolved(name)
    assert resolved(advised).fingerprint != resolved(name, as_named=True).fingerprint


def test_weights_that_do_not_fit_are_refused_when_the_spec_is_checked(zoo, workshop, tmp_path, own_cache):
    keys = {"encoders.image": zoo("timm_vit"), "method": "linear_probe"}
    with pytest.raises(InputError, match="do not fit"):
        workshop.plan(tmp_path, keys | {"encoders.image_weights": str(weights_of(zoo("timm_resnet")))})
