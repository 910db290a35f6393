import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import widin
from tests.support.models import tiny_bert
from tests.support.workshop import CLASSES
from widin.core.devices import native_bf16, native_int8
from widin.core.errors import InputError
from widin.data import open_image
from widin.encoders import load_image
from widin.model import folder as model_folder
from widin.model import given
from widin.model.description import FORMAT
from widin.model.folder import save
from widin.model.scoring import score

PREDICT = """
import json, sys, widin
from widin.encoders import families
found = widin.load(sys.argv[1], "cpu").predict(sys.argv[2:])
unwanted = [name for name in ("ray", "mlflow", "optuna", "orchestrator") if name in sys.modules]
print(json.dumps([found, unwanted, families._load_text.cache_info().misses]))
"""


@pytest.fixture(scope="module")
def original(workshop, tmp_path_factory):
    save(workshop.fit(), CLASSES, folder := tmp_path_factory.mktemp("sweep") / "model", {})
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def expected_of(workshop, model):
    (scores,) = score(workshop.stored, model, [workshop.eval_set])
    pairs = zip(scores.classes[:, 0], scores.confidence.tolist(), strict=True)
    return [(CLASSES[number], pytest.approx(confidence, abs=1e-5)) for number, confidence in pairs]


def copied_towers(workshop, folder):
    names = {"encoders.image": workshop.vit, "encoders.text": workshop.bert}
    return {
        key: f"hf:{shutil.copytree(name.removeprefix('hf:'), folder / key)}" for key, name in names.items()
    }


def edit(folder, change):
    content = json.loads((folder / "model.json").read_text())
    change(content)
    (folder / "model.json").write_text(json.dumps(content))


@pytest.mark.slow
def test_a_saved_model_needs_nothing_that_made_it(workshop, tmp_path):
    model = workshop.fit(copied_towers(workshop, tmp_path / "towers") | {"align.mode": "finetune"})
    expected = expected_of(workshop, model)
    save(model, CLASSES, tmp_path / "model", {})
    shutil.rmtree(tmp_path / "towers")
    command = [sys.executable, "-c", PREDICT, tmp_path / "model", *workshop.eval_set.pictures.files()]
    found, unwanted, text_towers = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    )
    assert list(map(tuple, found)) == expected
    assert (unwanted, text_towers) == ([], 0)


@pytest.mark.parametrize(
    "changes",
    [
        {"widin.classify_from": "worded"},
        {"align.mode": "linear", "blend": {"zero_shot": 0.5, "average_with": [{"method": "tip_adapter"}]}},
        {"cropping": {"guide": "detector", "augment": "random", "crops": 2, "top_k": 2}},
    ],
)
def test_composite_models_survive_saving(workshop, tmp_path, changes):
    model = workshop.fit(changes | {"cropping.detector": workshop.owlvit})
    save(model, CLASSES, tmp_path, {})
    assert widin.load(tmp_path, "cpu").predict(workshop.eval_set.pictures.files()) == expected_of(
        workshop, model
    )


def test_an_image_is_a_path_bytes_a_picture_or_an_array(workshop, original):
    classifier, file = widin.load(original.parent, "cpu"), workshop.eval_set.pictures.files()[0]
    with Image.open(file) as image:
        found = [classifier.predict(one) for one in (file, str(file), file.read_bytes(), image, iter([file]))]
        found += [classifier.predict(np.asarray(image)), classifier.predict(np.asarray(image)[None])]
    assert found == [expected_of(workshop, workshop.fit())[:1]] * 7
    assert classifier.predict([]) == []
    assert classifier.classes == list(CLASSES)
    with pytest.raises(InputError, match=r"absent\.png"):
        classifier.predict(file.with_name("absent.png"))


def test_a_model_applies_the_pixel_range_that_it_was_trained_with(workshop, original, tmp_path):
    save(workshop.fit(), CLASSES, tmp_path, {}, pixel_range=(0, 4080))
    grey = workshop.eval_set.pictures[0].convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 16)
    plain = widin.load(original, "cpu")
    assert widin.load(tmp_path, "cpu").predict(deep) == plain.predict(grey) != plain.predict(deep)


@pytest.mark.parametrize("image", [io.BytesIO(b"an\nimage"), None, [1]])
def test_anything_else_is_no_image(original, image):
    with pytest.raises(InputError, match="a path, a file's bytes, a PIL image or an RGB array"):
        widin.load(original, "cpu").predict(image)


@pytest.mark.parametrize(
    "array", [np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((3, 8, 8), np.uint8)]
)
def test_an_array_that_is_not_rgb_is_refused(original, array):
    with pytest.raises(InputError, match=r"Image 0 is an array .* \(height, width, 3\)"):
        widin.load(original, "cpu").predict(array)


def test_an_error_names_the_item(workshop, original):
    with pytest.raises(InputError, match="image 2"):
        widin.load(original, "cpu").predict([*workshop.eval_set.pictures.files()[:2], b"no image"])


def test_probabilities_are_in_the_order_of_the_classes(workshop, original):
    classifier, files = widin.load(original, "cpu"), workshop.eval_set.pictures.files()
    found = classifier.predict_proba(files)
    assert found.sum(1) == pytest.approx(1)
    assert [(CLASSES[row.argmax()], row.max()) for row in found] == expected_of(workshop, workshop.fit())
    assert classifier.predict_proba([]).shape == (0, 3)
    with pytest.raises(InputError, match="no calibration"):
        classifier.is_sure(files)


@pytest.mark.parametrize("name", ["model.json", "head-*.safetensors", "image_tower-*/tower.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_a_damaged_file_is_refused(folder, name, damage):
    name = next(folder.glob(name)).relative_to(folder)
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:-9] if damage == "cut" else content[:-1] + bytes([content[-1] ^ 1]))
    if damage == "gone":
        (folder / name).unlink()
    with pytest.raises(InputError, match=f"{name} is .*damaged|holds no saved model"):
        widin.load(folder)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda content: content.update(format=FORMAT + 1), "needs a newer widin-orch"),
        (lambda content: content.pop("head"), "damaged"),
        (lambda content: content["classes"].pop(), "other classes"),
        (lambda content: content["classes"].reverse(), "another order"),
        (lambda content: (content["classes"].reverse(), content["names"].reverse()), "another order"),
        (lambda content: (content.update(format=1), content["classes"].reverse()), "another order"),
        (lambda c: (c.update(format=1), c["classes"].pop(), c["names"].pop()), "lists 2 classes"),
        (lambda content: content["files"].update({"../secret": ""}), "outside its folder"),
        (lambda content: content["files"].update({"/secret": ""}), "outside its folder"),
        (lambda content: content["head"][0]["layers"][1].update(kind="unknown"), "damaged"),
        (lambda content: content["head"][0]["layers"].pop(0), "damaged"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(folder, change, complaint):
    edit(folder, change)
    with pytest.raises(InputError, match=complaint):
        widin.load(folder)


def test_a_description_cannot_grant_itself_the_right_to_run_code(workshop, tmp_path):
    save(workshop.fit({"widin.classify_from": "worded", "encoders.trust_code": True}), CLASSES, tmp_path, {})
    with pytest.raises(InputError, match="trust_code"):
        widin.load(tmp_path)
    assert widin.load(tmp_path, trust_code=True).classes == list(CLASSES)


def test_a_model_of_an_earlier_format_keeps_its_clipped_crops(folder):
    assert widin.load(folder).opened.model.cropping.shift
    edit(folder, lambda content: (content.update(format=3), content["cropping"].pop("shift")))
    assert not widin.load(folder).opened.model.cropping.shift


@pytest.mark.parametrize(("precision", "is_native"), [("bf16", native_bf16), ("int8", native_int8)])
def test_a_model_predicts_in_the_precision_that_it_was_scored_in(workshop, tmp_path, precision, is_native):
    if not is_native(torch.device("cpu")):
        pytest.skip(f"this processor lacks {precision}")
    model, files = workshop.fit({"encoders.precision": precision}), workshop.eval_set.pictures.files()
    save(model, CLASSES, tmp_path, {})
    own, exact = widin.load(tmp_path, "cpu"), widin.load(tmp_path, "cpu", precision="fp32")
    assert own.predict(files) == expected_of(workshop, model) != exact.predict(files)
    assert own.opened.precision_note is None
    assert widin.load(tmp_path, "cpu", precision=precision).opened.fingerprint == own.opened.fingerprint
    assert f"scored in {precision}, and computes in fp32" in exact.opened.precision_note
    edit(tmp_path, lambda content: content.update(format=3))
    assert widin.load(tmp_path, "cpu").predict(files) == exact.predict(files)


@pytest.mark.parametrize("callers", [False, True])
def test_fp32_is_not_tf32_and_the_callers_choice_stays(workshop, original, request, callers):
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    torch.backends.cuda.matmul.allow_tf32 = callers
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    classifier, during = widin.load(original, "cpu"), set()
    classifier.opened.model.members[0].tower.load().register_forward_hook(lambda *_: during.add(switches()))
    classifier.predict(workshop.eval_set.pictures.files())
    assert (during, switches()) == ({(False, False)}, (True, callers))


def test_a_model_that_is_replaced_while_it_loads_gives_its_successor(workshop, folder, monkeypatch):
    successor, read = workshop.fit({"method": "linear_probe"}), model_folder.read_description
    (folder / "notes.txt").write_text("mine")

    def read_and_replace(path):
        monkeypatch.undo()
        description = read(path)
        save(successor, CLASSES, folder, {})
        return description

    monkeypatch.setattr(model_folder, "read_description", read_and_replace)
    assert widin.load(folder).opened.description.head_fingerprint == successor.members[0].head.fingerprint
    assert sorted(path.name[:4] for path in folder.iterdir()) == ["head", "imag", "mode", "note"]


def test_a_local_tower_that_changed_is_refused(workshop, tmp_path):
    towers = copied_towers(workshop, tmp_path / "towers")
    model = workshop.fit(towers | {"align.mode": "linear", "widin.classify_from": "worded"})
    save(model, CLASSES, tmp_path / "model", {})
    for key in towers:
        tiny_bert(tmp_path / "towers" / key, seed=1)
    with pytest.raises(InputError, match=r"encoders\.text have changed"):
        widin.load(tmp_path / "model")
    with pytest.raises(InputError, match=r"encoders\.image have changed"):
        load_image(model.members[0].tower.ref)


def test_a_cropping_model_keeps_its_detector_when_the_hub_moves_on(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--someone--detector"
    (repository / "refs").mkdir(parents=True)

    def publish(commit):
        (repository / "refs/main").write_text(commit)
        return shutil.copytree(workshop.owlvit.removeprefix("hf:"), repository / "snapshots" / commit)

    publish("a" * 40)
    model = workshop.fit({"cropping": {"guide": "detector", "detector": "hf:someone/detector", "top_k": 2}})
    save(model, CLASSES, tmp_path / "model", {})
    config = publish("b" * 40) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"logit_scale_init_value": 1.0}))
    found = widin.load(tmp_path / "model", "cpu").predict(workshop.eval_set.pictures.files())
    assert found == expected_of(workshop, model)


def test_two_towers_share_one_decoding_and_answer_as_the_sweep_did(workshop, tmp_path, monkeypatch):
    members = [{"weight": 1}, {"weight": 1, "changes": {"encoders.image": workshop.resnet}}]
    save(
        model := workshop.fit({"method": "linear_probe", "members": members}), CLASSES, tmp_path / "model", {}
    )
    classifier, files, decoded = widin.load(tmp_path / "model", "cpu"), workshop.eval_set.pictures.files(), []
    monkeypatch.setattr(
        given, "open_image", lambda file, *rest: decoded.append(file) or open_image(file, *rest)
    )
    assert classifier.predict(files) == expected_of(workshop, model)
    assert sorted(decoded) == sorted(files)
