import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.encoder_zoo import pictures, towers
from widin.encoders import embed_pictures, load_image, load_image_tower, save_image_tower
from widin.encoders.hf_image import HFImageEncoder

KINDS = ["dinov2", "siglip"]


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_librarys_tower_to_the_last_bit_and_saves_the_same_files(zoo, kind, size, tmp_path):
    library = load_image(towers(zoo(kind), image_size=size).image)
    save_image_tower(library, tmp_path / "first")
    plain, random = load_image_tower(tmp_path / "first"), np.random.default_rng(0)
    assert not isinstance(plain, HFImageEncoder)
    assert (plain.dim, plain.input_size) == (library.dim, library.input_size)
    for height, width in random.integers(2, 200, (30, 2)):
        picture = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        assert torch.equal(plain.preprocess(picture), library.preprocess(picture))
    for precision in ("fp32", "bf16", "int8"):
        assert torch.equal(
            *(embed_pictures(tower, pictures(), "cpu", precision) for tower in (plain, library))
        )
    save_image_tower(plain, tmp_path / "second")
    for file in (tmp_path / "first").iterdir():
        assert file.read_bytes() == (tmp_path / "second" / file.name).read_bytes()


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"hidden_act": "relu"}),
        ("preprocessor_config.json", {"do_normalize": False}),
        ("preprocessor_config.json", {"size": {"shortest_edge": 24}}),
    ],
)
def test_an_unusual_form_is_left_to_the_library(zoo, file, change, tmp_path):
    save_image_tower(load_image(towers(zoo("dinov2")).image), tmp_path)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    assert isinstance(load_image_tower(tmp_path), HFImageEncoder)


def test_it_loads_and_runs_without_transformers(zoo, tmp_path):
    for kind in KINDS:
        save_image_tower(load_image(towers(zoo(kind)).image), tmp_path / kind)
    program = """
import pathlib, sys, PIL.Image, widin.encoders as encoders
for folder in pathlib.Path(sys.argv[1]).iterdir():
    encoders.embed_pictures(encoders.load_image_tower(folder), [PIL.Image.new("RGB", (9, 9))], "cpu", "int8")
print(sorted({"transformers", "torchvision", "sympy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "[]\n"
