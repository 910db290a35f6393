import threading

import pytest
import torch
from PIL import ExifTags, Image
from torch.testing import assert_close

from tests.support.encoder_zoo import pictures, towers
from widin.core.devices import native_bf16
from widin.core.errors import InputError
from widin.core.pictures import Chained
from widin.data import DataConfig, build_index, open_image
from widin.encoders import embed_pictures, embedding, load_image, load_image_tower
from widin.model.given import Given

PICTURES = pictures(11)


@pytest.fixture
def encoder(zoo, monkeypatch):
    monkeypatch.setattr(embedding, "_CPU_BATCH_PIXELS", 2 * 32 * 32)
    return load_image(towers(zoo("timm_resnet")).image)


def test_batches_keep_their_order_and_are_counted(encoder):
    expected = encoder(torch.stack([encoder.preprocess(picture) for picture in PICTURES]))
    counts, threads = [], torch.get_num_threads()
    assert_close(embed_pictures(encoder.train(), PICTURES, "cpu", "fp32", counts.append), expected)
    assert counts == [2, 2, 2, 2, 2, 1]
    assert encoder.training
    assert torch.get_num_threads() == threads
    assert embed_pictures(encoder, [], "cpu", "fp32").shape == (0, encoder.dim)


def test_the_next_batch_is_decoded_while_the_encoder_runs(encoder):
    asked = threading.Event()

    class Watched(list):
        def __getitem__(self, position):
            if position == 2:
                asked.set()
            return super().__getitem__(position)

    overlapped = []
    encoder.register_forward_hook(lambda *_: overlapped.append(asked.wait(10)))
    embed_pictures(encoder, Watched(PICTURES), "cpu", "fp32")
    assert overlapped[0]


def test_a_decoding_error_reaches_the_caller(encoder):
    class Damaged(list):
        def __getitem__(self, position):
            raise InputError(f"picture {position} is damaged")

    with pytest.raises(InputError, match="picture 0"):
        embed_pictures(encoder, Damaged(PICTURES), "cpu", "fp32")


def test_bf16_is_close_to_fp32_and_comes_back_as_float32(encoder, device):
    half, full = (embed_pictures(encoder, PICTURES, device, precision) for precision in ("bf16", "fp32"))
    assert (half.dtype, half.device.type) == (torch.float32, "cpu")
    assert not torch.equal(half, full)
    assert torch.cosine_similarity(half, full).min() > 0.999


def test_bf16_is_native_where_the_processor_says_so():
    try:
        with open("/proc/cpuinfo") as file:  # noqa: PTH123
            flags = set(file.read().split())
    except OSError:
        pytest.skip("needs Linux")
    assert native_bf16("cpu") == bool(flags & {"avx512_bf16", "amx_tile"})


def test_a_folder_that_is_no_saved_tower_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a saved image tower"):
        load_image_tower(tmp_path)
    (tmp_path / "tower.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="later version"):
        load_image_tower(tmp_path)


def test_only_int8_decodes_a_large_jpeg_smaller_and_it_does_so_alike_in_a_sweep_and_a_saved_model(
    zoo, tmp_path
):
    encoder = load_image(towers(zoo("vit")).image)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for number, picture in enumerate(pictures(4)):
        (folder := tmp_path / "photo" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture.resize((400, 300)).save(folder / f"{number}.jpg", exif=exif)
    index = build_index(DataConfig(root=tmp_path, source="photo", val_fraction=0, test_fraction=0))
    indexed = index.of_sources("train")
    given = Given.of(list(enumerate(indexed.files())), None)
    smaller = [open_image(file, least_side=2 * encoder.input_size) for file in indexed.files()]
    assert {picture.size for picture in smaller} == {(75, 100)}
    for precision, decoded in {"int8": smaller, "fp32": [*map(open_image, indexed.files())]}.items():
        expected = embed_pictures(encoder, decoded, "cpu", precision)
        for same in (indexed, given, Chained([indexed.take([0]), given.take([1, 2, 3])])):
            assert torch.equal(embed_pictures(encoder, same, "cpu", precision), expected)
    with Image.open(indexed.files()[0]) as callers:
        assert open_image(callers, least_side=64).size == (300, 400)
