import pytest
import torch

from tests.support.encoder_zoo import ZOO, pictures, towers
from widin.core.errors import InputError
from widin.encoders import load_image
from widin.model.layers import unit
from widin.model.towers import embed


def test_its_logits_are_the_papers_three_terms_and_no_patch_is_stored(workshop):
    model = workshop.fit(
        {"method": "calip", "calip": {"sharpness": 5, "text_weight": 0.7, "image_weight": 0.3}}
    )
    texts, images, encoder = (
        workshop.lab().anchors(),
        workshop.eval_set.pictures,
        load_image(workshop.lab().tower.ref),
    )
    with torch.no_grad():
        whole, patches = (unit(one[0]) for one in encoder.with_patches(encoder.preprocess(images[0])[None]))
    affinity = 5 * patches @ texts.T
    by_texts, by_patches = affinity.softmax(1) @ texts, affinity.T.softmax(1) @ patches
    expected = texts @ whole + 0.7 * by_patches @ whole + 0.3 * texts @ (by_texts.mean(0) + by_texts.amax(0))
    torch.testing.assert_close(workshop.logits(model)[0], 100 * expected, atol=1e-3, rtol=1e-4)
    assert embed(workshop.stored, model.members[0].tower, [images])[0]["x"].shape == (
        len(images),
        len(whole) + 2 * len(texts),
    )


def test_without_its_two_terms_it_is_zero_shot_also_in_a_blend(workshop):
    plain = workshop.logits(workshop.fit({"method": "zero_shot"}))
    changes = {"method": "calip", "calip": {"text_weight": 0, "image_weight": 0}, "blend.zero_shot": 0.5}
    torch.testing.assert_close(workshop.logits(workshop.fit(changes)), plain, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kind", ["clip", "open_clip", "open_clip_resnet"])
def test_patches_come_beside_the_towers_own_output(kind, tmp_path):
    encoder = load_image(towers(ZOO[kind].build(tmp_path / kind)).image)
    pixels = torch.stack([*map(encoder.preprocess, pictures())])
    with torch.no_grad():
        whole, patches = encoder.with_patches(pixels)
        torch.testing.assert_close(whole, encoder(pixels))
    assert (len(patches), patches.shape[2]) == whole.shape
    assert not torch.allclose(patches[:, 0], whole)


@pytest.mark.parametrize(
    ("kind", "reason"), [("siglip", "pools its patches"), ("vit", "through an alignment")]
)
def test_a_tower_without_patches_in_the_texts_space_is_refused(kind, reason, workshop, tmp_path):
    changes = (
        workshop.separate_towers() if kind == "vit" else {"encoders.image": ZOO[kind].build(tmp_path / kind)}
    )
    with pytest.raises(InputError, match=reason):
        workshop.fit({"method": "calip"} | changes)
