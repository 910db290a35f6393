import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.datasets import save
from widin.core.errors import InputError
from widin.data import DataConfig, build_index, find_images, open_image, within_aspect
from widin.data.images import checked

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
    "phone.heic": (Image.fromarray(RGB), {"quality": -1}),
    "rotated.heic": (rotated()[0], {"exif": rotated()[1]["exif"].tobytes(), "quality": -1}),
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
    assert checked(path.read_bytes())[:2] == (24, 16)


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


def chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def colour_png(values):
    """Pillow writes no 16-bit colour."""
    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def colour_tiff(values, deflate):
    height, width, _ = values.shape
    pixels = values.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if deflate else 1,
        262: 2,
        273: 110,
        277: 3,
        279: len(pixels),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + pixels


@pytest.mark.parametrize("form", ["grey.png", "grey.tiff", "colour.png", "colour.tiff", "deflated.tiff"])
def test_a_pixel_range_restores_12_bit_data(form, tmp_path):
    expected = RGB if "grey" in form else np.random.default_rng(0).integers(0, 256, RGB.shape)
    values, path = (expected.astype(float) * 4095 / 255).round().astype(np.uint16), tmp_path / form
    if "grey" in form:
        Image.fromarray(values[..., 0]).save(path)
    else:
        path.write_bytes(colour_png(values) if "png" in form else colour_tiff(values, "deflated" in form))
    assert checked(path.read_bytes()).brightest in (15, 16)
    np.testing.assert_array_equal(open_image(path, (0, 4095)), expected)


def test_a_pixel_range_clips_and_leaves_8_bit_images_alone():
    deep = Image.fromarray(np.array([[0, 1000, 1100, 1255, 9000]], np.uint16))
    assert np.asarray(open_image(deep, (1000, 1255)))[0, :, 0].tolist() == [0, 0, 100, 255, 255]
    np.testing.assert_array_equal(open_image(Image.fromarray(RGB), (1000, 1255)), RGB)


def test_a_dim_set_gets_a_note_and_its_range_changes_digests_and_no_split(tmp_path):
    for number in range(14):
        save(
            Image.fromarray(np.array([[number, 4095]], np.uint16)),
            tmp_path / "ab"[number % 2] / f"{number}.png",
        )
    plain, spread = (build_index(DataConfig(root=tmp_path, pixel_range=one)) for one in (None, (0, 4095)))
    assert ("--set 'data.pixel_range=[0, 4095]'" in plain.notes[0], spread.notes) == (True, [])
    before, after = (index.select("source", "val").without_annotations() for index in (plain, spread))
    assert (before[0].getpixel((1, 0)), after[0].getpixel((1, 0))) == ((16,) * 3, (255,) * 3)
    assert before.paths == after.paths
    assert not set(before.digests) & set(after.digests)
    assert plain.fingerprints() != spread.fingerprints()


@pytest.mark.parametrize(
    ("size", "kept"),
    [((640, 480), (640, 480)), ((3200, 100), (3200, 100)), ((20_000, 3), (96, 3)), ((1, 9_001), (1, 33))],
)
def test_only_a_strip_is_cut_and_it_keeps_its_middle(size, kept):
    image = Image.new("L", size)
    image.putpixel((size[0] // 2, size[1] // 2), 255)
    cut = within_aspect(image)
    assert (cut.size, cut.getpixel((kept[0] // 2, kept[1] // 2))) == (kept, 255)


def test_a_cut_off_jpeg_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"cut\.jpg: image file is truncated") as caught:
        open_image(path)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(InputError, match="truncated"):
        checked(path.read_bytes())


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        open_image(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))


def test_find_images(tmp_path):
    for name in ("b/2.JPG", "b/deep/1.png", "b/._2.JPG", "b/.git/3.png", "b/notes.txt", "a.scan", "c/x.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path / "b", tmp_path / "a.scan", tmp_path / "b/2.JPG"])
    assert list(found) == [tmp_path / name for name in ("a.scan", "b/2.JPG", "b/deep/1.png")]
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path / "c"])
    with pytest.raises(InputError, match="does not exist"):
        find_images([tmp_path / "d"])


def test_16_bit_colour_under_a_range_is_turned_upright():
    upright = np.random.default_rng(0).integers(0, 256, RGB.shape)
    content = colour_png(np.rot90(upright) * 16)
    turned = content[:33] + chunk(b"eXIf" + rotated()[1]["exif"].tobytes()[6:]) + content[33:]
    np.testing.assert_array_equal(open_image(turned, (0, 255 * 16)), upright)
