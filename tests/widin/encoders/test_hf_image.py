import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tests.support.encoder_zoo import pictures, towers
from widin.encoders import load_image
from widin.encoders.hf_image import _resized_for


@pytest.mark.parametrize("kind", ["clip", "siglip", "vit", "dinov2"])
def test_resizing_ahead_of_the_processor_changes_no_pixel(zoo, kind):
    encoder, random = load_image(towers(zoo(kind)).image), np.random.default_rng(0)
    for height, width in random.integers(5, 400, (30, 2)):
        picture = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        expected = torch.as_tensor(encoder._processor(images=picture)["pixel_values"][0])
        assert torch.equal(encoder.library_preprocess(picture), expected)
        assert _resized_for(encoder._processor, picture) is not picture


@torch.no_grad()
def test_siglips_pooling_gives_the_librarys_output_and_copies_no_weight(zoo):
    encoder = load_image(towers(zoo("siglip")).image)
    pixels = torch.stack([encoder.preprocess(picture) for picture in pictures(5)])

    def run():
        with torch.profiler.profile(record_shapes=True) as profile, torch.autocast("cpu", torch.bfloat16):
            encoder(pixels)
        width = encoder.dim
        products = (event.input_shapes for event in profile.events() if event.name == "aten::bmm")
        return encoder(pixels), any(right[1:] == [width, 2 * width] for _, right, *_ in products)

    ours, copies = run()
    encoder.model.head.attention._forward_pre_hooks.clear()
    librarys, library_copies = run()
    assert_close(ours, librarys)
    assert (copies, library_copies) == (False, True)
