"""What every image tower must do."""

import pickle
import shutil

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from tests.support.encoder_zoo import ZOO, folder_of, kinds, pictures, towers
from widin.core.devices import native_int8
from widin.encoders import (
    EncodersConfig,
    embed_pictures,
    fp32,
    load_image,
    load_image_tower,
    resolve,
    save_image_tower,
)

pytestmark = pytest.mark.parametrize("kind", kinds("images"))
PICTURES = pictures()


def embedded(encoder, images=PICTURES):
    return embed_pictures(encoder, images, "cpu", "fp32")


@torch.no_grad()
def test_the_quick_products_in_fp32_change_nothing(zoo, kind, monkeypatch):
    monkeypatch.setattr(fp32, "default_fp32_is_slow", native_int8)  # On Intel's processors too.
    encoder = load_image(towers(zoo(kind)).image)
    plain = encoder(torch.stack([encoder.preprocess(picture) for picture in PICTURES]))
    assert_close(embedded(encoder), plain, atol=1e-5, rtol=1e-5)


def test_equals_its_library_whatever_the_batch_every_time(zoo, kind, device):
    ref = towers(zoo(kind)).image
    encoder = load_image(ref)
    assert not any(module.training for module in encoder.modules())
    assert encoder.preprocess(PICTURES[0]).shape == (3, encoder.input_size, encoder.input_size)
    with torch.no_grad():
        expected = ZOO[kind].images(folder_of(zoo(kind)), PICTURES)
    tolerance = 1e-5 if device.type == "cpu" else 1e-2  # cuDNN convolves in TF32.
    together = embed_pictures(encoder, PICTURES, device, "fp32")
    assert together.shape == (3, encoder.dim)
    assert (expected[0] - expected[1]).abs().max() > 1e-3
    assert_close(together, expected, atol=tolerance, rtol=tolerance)
    alone = embed_pictures(encoder, PICTURES[1:2], device, "fp32")
    assert_close(alone[0], together[1], atol=tolerance, rtol=tolerance)
    again = load_image(pickle.loads(pickle.dumps(ref)))
    assert torch.equal(embed_pictures(again, PICTURES, device, "fp32"), together)


@pytest.mark.parametrize("thickness", [1, 3])
def test_a_thin_strip_is_read_as_its_middle_and_keeps_its_colours(zoo, kind, thickness):
    encoder = load_image(towers(zoo(kind)).image)
    strip = Image.new("RGB", (20_000, thickness), "blue")
    strip.paste("orange", (9_900, 0, 10_100, thickness))
    expected = encoder.preprocess(Image.new("RGB", (64, 64), "orange"))
    for picture in (strip, strip.transpose(Image.Transpose.TRANSPOSE)):
        assert_close(encoder.preprocess(picture), expected)


def test_embedding_skips_work_just_where_a_transformer_pools_at_its_first_token(zoo, kind, monkeypatch):
    monkeypatch.setattr(fp32, "default_fp32_is_slow", lambda _: False)  # oneDNN's products go uncounted.
    encoder = load_image(towers(zoo(kind)).image).requires_grad_(False)
    with FlopCounterMode(display=False) as ours:
        embedded(encoder)
    with FlopCounterMode(display=False) as whole:
        encoder(torch.stack([encoder.preprocess(picture) for picture in PICTURES]))
    assert (ours.get_total_flops() < whole.get_total_flops()) == (
        "resnet" not in kind and "siglip" not in kind
    )


def test_every_parameter_trains_and_the_tuned_tower_is_saved_whole(copy_of, kind, tmp_path):
    name = copy_of(kind)
    ref = towers(name).image
    encoder = load_image(ref)
    before = embedded(encoder)
    encoder.train()(torch.stack([encoder.preprocess(p) for p in PICTURES])).square().mean().backward()
    assert [key for key, p in encoder.named_parameters() if p.requires_grad and p.grad is None] == []
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    assert not torch.equal(embedded(encoder), before)
    assert torch.equal(embedded(load_image(ref)), before)

    save_image_tower(encoder, tmp_path / "saved")
    shutil.rmtree(folder_of(name))
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} == {".json", ".safetensors"}
    assert torch.equal(embedded(load_image_tower(tmp_path / "saved")), embedded(encoder))


def test_another_image_size_is_used_and_saved(zoo, kind, tmp_path):
    ref = towers(zoo(kind), image_size=64).image
    encoder = load_image(ref)
    assert ref.fingerprint != towers(zoo(kind)).image.fingerprint
    assert encoder.preprocess(PICTURES[0]).shape == (3, 64, 64)
    save_image_tower(encoder, tmp_path)
    assert torch.equal(embedded(load_image_tower(tmp_path)), embedded(encoder))


def test_untrained_is_the_same_every_time_and_leaves_the_seed_alone(zoo, kind):
    untrained = towers(zoo(kind), pretrained=False)
    assert not untrained.joint
    assert untrained.image.fingerprint != towers(zoo(kind)).image.fingerprint
    outputs = []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        outputs.append(embedded(load_image(untrained.image)))
        assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(*outputs)
    assert not torch.allclose(outputs[0], embedded(load_image(towers(zoo(kind)).image)))


def test_by_default_both_ends_of_a_long_picture_are_seen_and_a_saved_tower_sees_them(zoo, kind, tmp_path):
    ref, library = resolve(EncodersConfig(image=zoo(kind))).image, towers(zoo(kind)).image
    encoder, cropping = load_image(ref), load_image(library)
    save_image_tower(encoder, tmp_path)
    saved, blank = load_image_tower(tmp_path), Image.new("RGB", (300, 100), "gray")
    for left in (0, 250):
        marked = blank.copy()
        marked.paste("red", (left, 0, left + 50, 100))
        for picture in (marked, marked.transpose(Image.Transpose.TRANSPOSE)):
            assert (encoder.preprocess(picture) - encoder.preprocess(blank)).abs().max() > 0.5
            assert torch.equal(saved.preprocess(picture), encoder.preprocess(picture))
    photograph, whole = PICTURES[0].resize((90, 60)), load_image(towers(zoo(kind), framing="whole").image)
    assert torch.equal(encoder.preprocess(photograph), cropping.preprocess(photograph))
    same_pixels = torch.equal(encoder.preprocess(marked), cropping.preprocess(marked))
    assert torch.equal(whole.preprocess(photograph), cropping.preprocess(photograph)) == same_pixels
    assert (ref.fingerprint == library.fingerprint) == same_pixels
