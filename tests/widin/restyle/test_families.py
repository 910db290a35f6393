from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw

from widin.data import within_aspect
from widin.recipe.sections import CHOOSING_STYLES, STYLES, TRAINING_STYLES
from widin.restyle import FAMILIES

PAINTED = TRAINING_STYLES + CHOOSING_STYLES
each_family, each_painted = (pytest.mark.parametrize("family", names) for names in (FAMILIES, PAINTED))


def scene(left=True):
    image = Image.new("RGB", (192, 128), (200, 215, 170))
    draw = ImageDraw.Draw(image)
    draw.ellipse((12, 20, 84, 108), fill=(110, 40, 30))
    draw.rectangle((36, 50, 60, 78), fill=(90, 130, 220))
    return image if left else image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def restyled(family, image, seed=0):
    return np.asarray(FAMILIES[family](image, np.random.default_rng(seed)), dtype=float)


def test_the_halves_share_no_family_and_leave_none_out():
    assert sorted(STYLES) == sorted(FAMILIES)
    assert len(TRAINING_STYLES) == len(CHOOSING_STYLES) == 6


@each_family
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (8, 8), (1, 40), (3000, 2), (33, 47)])
def test_odd_sizes_and_blank_images_work(family, size):
    speckled = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8))
    for seed, image in enumerate([speckled, Image.new("RGB", size), Image.new("RGB", size, "white")]):
        view = FAMILIES[family](image, np.random.default_rng(seed))
        assert view.mode == "RGB"
        if family in PAINTED:
            assert view.size == within_aspect(image).size


@each_painted
def test_a_large_image_is_shrunk_and_keeps_its_proportions(family):
    assert restyled(family, Image.new("RGB", (900, 600))).shape == (256, 384, 3)


@each_family
def test_the_generator_alone_decides_the_view(family):
    image = scene()
    assert np.array_equal(restyled(family, image, 1), restyled(family, image, 1))
    assert not np.array_equal(restyled(family, image, 1), restyled(family, image, 2))
    assert image == scene()


def test_the_styles_differ_from_the_original_and_from_each_other():
    views = {family: restyled(family, scene()) for family in PAINTED} | {"original": np.asarray(scene())}
    for first, second in combinations(views, 2):
        assert np.abs(views[first] - views[second]).mean() > 1, (first, second)


@each_painted
@pytest.mark.parametrize("left", [True, False])
def test_the_object_stays_where_it_was(family, left):
    views = np.mean([restyled(family, scene(left), seed) for seed in range(6)], axis=0)
    contrast = [half.std(axis=(0, 1)).sum() for half in np.split(views, 2, axis=1)]
    assert contrast[not left] > 1.5 * contrast[left]


@pytest.mark.parametrize(("size", "expected"), [((4000, 1000), (896, 224)), ((32, 32), (224, 224))])
def test_a_camera_works_at_a_size_that_towers_read(size, expected):
    assert FAMILIES["camera"](Image.new("RGB", size), np.random.default_rng(0)).size == expected


def test_a_camera_never_mirrors():
    image = Image.new("RGB", (200, 200), "black")
    image.paste("white", (0, 0, 100, 200))
    for seed in range(20):
        view = restyled("camera", image, seed).mean(2)
        row, (left, right) = view[len(view) // 2], (round(share * len(view)) for share in (0.33, 0.67))
        assert row[left] > row[right] + 50
