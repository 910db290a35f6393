import numpy as np
import torch
from PIL import Image

from tests.support.encoder_zoo import kinds, towers
from widin.encoders import load_image
from widin.encoders.pixels import DecodedOnce, Reader
from widin.model.given import Given


def test_a_tower_gets_its_own_pixels_whoever_decoded_the_picture(zoo, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(1200, 1600, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := tmp_path / "photograph.jpg")
    encoder = load_image(towers(zoo(kinds("images")[0])).image)
    pictures, readers = (
        Given.of([(0, file)], None),
        [Reader(encoder, way) for way in ("int8", "fp32", "bf16")],
    )
    alone, shared = [reader.pixels((pictures, 0)) for reader in readers], DecodedOnce(pictures, readers)
    assert not torch.equal(*alone[:2])
    for reader, expected in zip(readers, alone, strict=True):
        assert torch.equal(reader.pixels((shared, 0)), expected)
    assert not shared._waiting
