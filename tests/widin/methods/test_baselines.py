import json

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from tests.support.workshop import CLASSES
from widin.core.errors import InputError
from widin.encoders import load_classifier, load_text
from widin.methods.supervised import imagenet_outputs
from widin.model.towers import embed


@pytest.fixture
def x(workshop):
    return embed(workshop.stored, workshop.lab().tower, [workshop.eval_set.pictures])[0]["x"]


@pytest.fixture
def texts(workshop):
    """Each class's unit embedding under a format string."""
    tower = load_text(workshop.lab().text)
    articles = dict(zip(CLASSES, ("a", "an", "a"), strict=True))
    return lambda form: F.normalize(
        tower.encode([form.format(a=a, name=name) for name, a in articles.items()])
    )


def assert_logits(workshop, changes, expected):
    torch.testing.assert_close(workshop.logits(workshop.fit(changes)), expected, atol=1e-3, rtol=0)


def test_zero_shot_averages_its_prompts(workshop, x, texts):
    anchors = F.normalize(texts("{a} {name}") + texts("the {name} in red"))
    assert_logits(workshop, {"method": "zero_shot", "prompts.use": "two"}, 100 * x @ anchors.T)


def test_descriptions_average_their_similarities(workshop, x, texts, tmp_path):
    (file := tmp_path / "phrases.json").write_text(json.dumps({name: ["red", "small"] for name in CLASSES}))
    similarities = [x @ texts(f"{{name}}, which has or is {phrase}").T for phrase in ("red", "small")]
    assert_logits(workshop, {"method": "zero_shot", "prompts.descriptions": file}, 50 * sum(similarities))


def test_zero_shot_with_domains_is_one_classifier_of_all_their_prompts(workshop, x, texts):
    anchors = F.normalize(texts("the photo of {a} {name}") + texts("the sketch of {a} {name}"))
    assert_logits(workshop, {"method": "zero_shot_domains"}, 100 * x @ anchors.T)


def test_zero_shot_can_have_prompts_of_its_own(workshop, x, texts):
    changes = {"method": "zero_shot", "prompts.zero_shot": ["the red {class}"]}
    assert_logits(workshop, changes, 100 * x @ texts("the red {name}").T)


def test_ncm_takes_the_nearest_mean_of_centred_unit_embeddings(workshop):
    lab = workshop.lab()
    raw = lab.embeddings["x"] * lab.embeddings["length"]
    centred = F.normalize(raw - raw.mean(0))
    means = torch.stack([centred[lab.labels == label].mean(0) for label in range(3)])
    logits = workshop.fit({"method": "ncm"}).members[0].head(raw)
    expected = (-torch.cdist(centred, means).square() / 2 / 0.07).log_softmax(1)
    torch.testing.assert_close(logits.log_softmax(1), expected, atol=1e-3, rtol=0)


def test_the_linear_probe_is_logistic_regression(workshop, x):
    changes = {"method": "linear_probe", "linear_probe": {"weight_decay": 0.01}}
    lab = workshop.lab(changes)
    reference = LogisticRegression(C=3 / (0.01 * len(lab.labels)), tol=1e-8).fit(
        lab.embeddings["x"], lab.labels
    )
    found = workshop.logits(workshop.fit(changes)).softmax(1)
    assert found.numpy() == pytest.approx(reference.predict_proba(x), abs=2e-3)


@pytest.mark.parametrize("adapter", [False, True])
def test_wise_runs_from_the_anchors_to_the_trained_classifier(workshop, x, texts, adapter):
    wise = {"method": "wise", "head.adapter": adapter}
    assert_logits(workshop, wise | {"wise.alpha": 0}, x @ texts("the image of {a} {name}").T / 0.07)
    trained = workshop.logits(workshop.fit(wise | {"method": "cosine_probe"}))
    assert_logits(workshop, wise | {"wise.alpha": 1}, trained)


def test_the_global_direction_moves_each_image_by_its_classs_shift(workshop, texts):
    _, inputs = workshop.recorded({"method": "global_direction"}).last("classifier")
    lab, shift = workshop.lab(), texts("the sketch of {a} {name}") - texts("the photo of {a} {name}")
    expected = torch.cat([lab.features["x"], F.normalize(lab.features["x"] + shift[lab.labels])])
    torch.testing.assert_close(inputs["features"]["x"], expected)
    assert inputs["labels"].tolist() == lab.labels.tolist() * 2


def test_lads_learns_to_move_images_along_the_shift(workshop):
    stage, inputs = workshop.recorded({"method": "lads", "lads": {"lr": 0.01, "epochs": 30}}).last("lads")
    curve = workshop.stored.run(stage, **inputs)["curve/direction"]
    assert curve[-1] < curve[0] - 0.1


def test_tip_adapter_adds_the_caches_vote_to_zero_shot(workshop, x):
    lab = workshop.lab()
    vote = torch.exp(-3 * (1 - x @ lab.features["x"].T)) @ F.one_hot(lab.labels).float()
    zero_shot = workshop.logits(workshop.fit({"method": "zero_shot"}))
    assert_logits(
        workshop,
        {"method": "tip_adapter", "tip_adapter": {"alpha": 2, "beta": 3, "views": 0}},
        zero_shot + 2 * vote,
    )


def test_tip_adapter_embeds_only_its_shots(workshop):
    changes = {"method": "tip_adapter", "tip_adapter.shots": 2, "tip_adapter.views": 4}
    assert len(workshop.recorded(changes).last("embed")[1]["pictures"]) == 6 * 4
    assert workshop.fit(changes).members[0].head.tensors()["1/1/labels"].bincount().tolist() == [2, 2, 2]


def test_tip_adapters_keys_are_means_of_crops_and_train_on_others(workshop):
    recording = workshop.recorded({"method": "tip_adapter_f"})
    of_keys, of_training = (inputs for stage, inputs in recording.calls if stage.name == "embed")
    assert set(of_keys["pictures"].digests).isdisjoint(of_training["pictures"].digests)
    crops = workshop.stored.run(recording.last("embed")[0], **of_keys)["x"]
    torch.testing.assert_close(recording.last("cache")[1]["keys"], F.normalize(sum(crops.chunk(2))))
    chosen_later = workshop.recorded({"method": "tip_adapter_f", "tip_adapter_f.alpha": 9})
    assert chosen_later.ids("cache") == recording.ids("cache")


def test_a_published_classifier_keeps_its_own_logits(workshop):
    model = workshop.fit({"method": "supervised", "encoders.image": workshop.resnet})
    tower, pictures = model.members[0].tower.load(), workshop.eval_set.pictures
    with torch.no_grad():
        features = tower(torch.stack([tower.preprocess(pictures[row]) for row in range(len(pictures))]))
    expected = F.linear(features, *load_classifier(model.members[0].tower.ref))[:, [1, 9, 0]]
    torch.testing.assert_close(workshop.logits(model), expected)


def test_imagenet_classes_are_found_by_id_or_by_a_unique_name():
    assert imagenet_outputs(["n01443537", "n01440764-tench", "Great_White_Shark"], 1000) == [1, 0, 2]
    with pytest.raises(InputError, match="no single ImageNet class: crane, unicorn"):
        imagenet_outputs(["crane", "tench", "unicorn"], 1000)
    with pytest.raises(InputError, match="no ImageNet classifier"):
        imagenet_outputs(["tench"], 10)
