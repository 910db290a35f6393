"""Pretrained models against their libraries, on one or two inputs each."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.support import encoder_zoo as zoo
from tests.support import models
from widin.encoders import (
    embed_pictures,
    load_classifier,
    load_image,
    load_image_tower,
    load_text,
    save_image_tower,
)

pytestmark = [pytest.mark.slow, pytest.mark.long]
DINOV2, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
PICTURES = zoo.pictures(1)


def assert_equal_to_rounding(ours, theirs):
    assert (ours - theirs).abs().max() < 1e-5 * theirs.abs().max()


@pytest.mark.parametrize(("model", "library"), [(DINOV2, zoo.POOLED_IMAGES), (SIGLIP, zoo.JOINT_IMAGES)])
def test_image_towers(model, library):
    ref = zoo.towers(f"hf:{model}").image
    with torch.no_grad():
        expected = library(ref.files[0].folder(), PICTURES)
    assert_equal_to_rounding(embed_pictures(load_image(ref), PICTURES, "cpu", "fp32"), expected)


def test_dinov2_at_half_size_keeps_its_crop_and_is_saved(tmp_path):
    small, full = (load_image(zoo.towers(f"hf:{DINOV2}", image_size=side).image) for side in (112, None))
    halved = torch.nn.functional.avg_pool2d(full.preprocess(PICTURES[0]), 2)
    assert (small.preprocess(PICTURES[0]) - halved).abs().mean() < 0.03
    save_image_tower(small, tmp_path)
    ours, saved = (embed_pictures(e, PICTURES, "cpu", "fp32") for e in (small, load_image_tower(tmp_path)))
    assert torch.equal(ours, saved)


@pytest.mark.parametrize(
    ("model", "library"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", zoo.MEAN_TEXTS),
        (SIGLIP, zoo.SIGLIP_TEXTS),
        ("google/owlvit-base-patch32", zoo.OWLVIT_TEXTS),
    ],
)
def test_text_towers(model, library):
    slots = [("A photo of a ", "."), ("", " in the scene")]
    texts = [f"{before}dog{after}" for before, after in slots]
    gradients = []
    for wording in ("exact", "stock"):
        ref = zoo.towers(f"hf:{DINOV2}", f"hf:{model}", wording=wording).text
        text = load_text(ref)
        words = text.token_embedding("dog")[None].requires_grad_()
        worded = text.wording(slots)(words)[:, 0]
        gradients.append(torch.autograd.grad(worded[:, ::2].sum(), words)[0])
        if wording == "exact":
            with torch.no_grad():
                expected = library(ref.files[0].folder(), texts)
            assert_equal_to_rounding(text.encode(texts), expected)
        assert_equal_to_rounding(worded, expected)
    assert_equal_to_rounding(*gradients)


def test_openais_clip_embeds_and_words_as_open_clip_does(openai_clip):
    import open_clip

    towers, text = zoo.towers(openai_clip), "the image of an owl"
    weights = str(towers.image.files[0].path())
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", weights)
    with torch.no_grad():
        images = model.eval().encode_image(torch.stack([preprocess(picture) for picture in PICTURES]))
    assert_equal_to_rounding(embed_pictures(load_image(towers.image), PICTURES, "cpu", "fp32"), images)

    ours, tokens = load_text(towers.text), open_clip.tokenize([text])
    expected, word = model.encode_text(tokens), ours.token_embedding("owl")[None].requires_grad_()
    worded = ours.wording([("the image of an", "")])(word)[0]
    assert_equal_to_rounding(ours.encode([text]), expected)
    assert_equal_to_rounding(worded, expected)
    (table,) = torch.autograd.grad(expected[:, ::2].sum(), model.token_embedding.weight)
    assert_equal_to_rounding(torch.autograd.grad(worded[:, ::2].sum(), word)[0][0], table[tokens[0, 5]])


def test_the_example_in_the_docs_gives_what_its_comments_say():
    page = (Path(__file__).parents[3] / "docs/encoders.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, names := {})
    width = names["text"].dim
    assert (names["anchors"].shape, names["worded"].shape) == ((2, width), (1, 8, width))


def test_resnet18_and_its_classifier():
    ref = zoo.towers("timm:resnet18.a1_in1k").image
    model, pixels = zoo.timm_model(f"local-dir:{ref.files[0].folder()}", PICTURES)
    weight, bias = load_classifier(ref)
    assert weight.shape == (1000, 512)
    assert_close(embed_pictures(load_image(ref), PICTURES, "cpu", "fp32") @ weight.T + bias, model(pixels))


def test_pooling_is_fetched_when_transformers_filled_the_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    name = "hf:sentence-transformers/all-MiniLM-L6-v2"
    image = models.tiny_vit(tmp_path / "vit")
    expected = zoo.towers(image, name).text
    snapshot = expected.files[0].folder()
    repository = tmp_path / "hub" / snapshot.parents[1].name
    without = shutil.ignore_patterns("1_Pooling", "modules.json")
    shutil.copytree(snapshot, repository / "snapshots" / snapshot.name, ignore=without)
    shutil.copytree(snapshot.parents[1] / "refs", repository / "refs")
    if constants.HF_HUB_OFFLINE:
        pytest.skip("needs the Hugging Face hub")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    found = zoo.towers(image, name).text
    assert (found.architecture["pooling"], found.fingerprint) == ("mean", expected.fingerprint)
