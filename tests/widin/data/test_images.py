import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from widin.core.errors import InputError
from widin.data import find_images, open_image
from widin.data.images import checked_size

GREY = np.kron([[0, 85, 170], [255, 170, 85]], np.ones((8, 8))).astype(np.uint8)
RGB = np.stack([GREY] * 3, axis=-1)
BAD_EXIF = b"Exif\0\0garbage!!"
# Orientation 6, and an XResolution stored as text.
UNTIDY_EXIF = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(RGB)), {"exif": exif, "quality": 100}


def see_through(mode):
    """Its white is stored as transparent black."""
    hole = GREY == 255
    layers = [np.where(hole, 0, GREY)] * (len(mode) - 1) + [np.where(hole, 0, 255)]
    return Image.fromarray(np.stack(layers, axis=-1).astype(np.uint8)), {}


def palette(**options):
    image = Image.fromarray(GREY // 85)
    image.putpalette([0] * 3 + [85] * 3 + [170] * 3 + [0 if options else 255] * 3)
    return image, options


FORMS = {
    "grey.png": (Image.fromarray(GREY), {}),
    "palette.png": palette(),
    "clear_palette.png": palette(transparency=3),
    "clear_palette.gif": palette(transparency=3),
    "cmyk.jpg": (Image.fromarray(RGB).convert("CMYK"), {"quality": 100}),
    "cmyk.tiff": (Image.fromarray(RGB).convert("CMYK"), {}),
    "16_bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "16_bit.tiff": (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}),
    "16_bit.pgm": (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "8_in_32_bit.tiff": (Image.fromarray(GREY.astype(np.int32)), {}),
    "16_in_32_bit.tiff": (Image.fromarray(GREY.astype(np.int32) * 257), {}),
    "float.tiff": (Image.fromarray(GREY.astype(np.float32) / 255), {}),
    "rgba.png": see_through("RGBA"),
    "la.png": see_through("LA"),
    "rgba.webp": (see_through("RGBA")[0], {"lossless": True}),
    "rotated.jpg": rotated(),
    "rotated.png": rotated(),
    "rotated.tiff": (rotated()[0], {"exif": rotated()[1]["exif"]}),
    "rotated_by_xmp.jpg": (rotated()[0], {"xmp": b'tiff:Orientation="6"', "quality": 100}),
    "rotated_untidy.jpg": (rotated()[0], {"exif": UNTIDY_EXIF, "quality": 100}),
    "rotated_untidy.png": (rotated()[0], {"exif": UNTIDY_EXIF}),
    "bad_exif.jpg": (Image.fromarray(RGB), {"exif": BAD_EXIF, "quality": 100}),
    "bad_exif.png": (Image.fromarray(RGB), {"exif": BAD_EXIF}),
    "bad_exif.webp": (Image.fromarray(RGB), {"exif": BAD_EXIF, "lossless": True}),
    "plain.bmp": (Image.fromarray(RGB), {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_picture(name, tmp_path):
    image, options = FORMS[name]
    path = tmp_path / name
    image.save(path, **options)
    with Image.open(path) as lazy:
        for source in (path, str(path), path.read_bytes(), lazy, open_image(path)):
            np.testing.assert_array_equal(open_image(source), RGB)
    assert checked_size(path.read_bytes()) == (24, 16)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_applied_as_pillow_does(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(open_image(tmp_path / "a.png"), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("name", ["dark.png", "dark.tiff", "dark.pgm"])
def test_a_dark_16_bit_image_stays_dark(name, tmp_path):
    Image.fromarray(GREY.astype(np.uint16)).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name)).max() == 1


def test_a_cut_off_jpeg_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"cut\.jpg: image file is truncated") as caught:
        open_image(path)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(InputError, match="truncated"):
        checked_size(path.read_bytes())


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        open_image(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))


def test_find_images(tmp_path):
    for name in ("b/2.JPG", "b/deep/1.png", "b/._2.JPG", "b/.git/3.png", "b/notes.txt", "a.scan", "c/x.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path / "b", tmp_path / "a.scan", tmp_path / "b/2.JPG"])
    assert found == [tmp_path / name for name in ("a.scan", "b/2.JPG", "b/deep/1.png")]
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path / "c"])
    with pytest.raises(InputError, match="does not exist"):
        find_images([tmp_path / "d"])
