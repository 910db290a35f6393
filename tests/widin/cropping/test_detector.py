import pickle
import shutil

import pytest
import torch

from benchmarks.boxes import primary_ious, small_test_birds
from tests.support.detectors import Drawn, tiny_owlv2, tiny_owlvit
from widin.core.errors import InputError
from widin.cropping import CroppingConfig, detect, geometry, plan_crops, resolve_detector

CPU = torch.device("cpu")
GUIDED = CroppingConfig(guide="detector")
QUERIES = GUIDED.queries(["dog", "sea gull", "crème brûlée", "xylophone", "wren"])


@pytest.fixture(scope="module")
def owlvit(tmp_path_factory):
    return resolve_detector(tiny_owlvit(tmp_path_factory.mktemp("owlvit")))


@pytest.fixture(scope="module")
def owlv2(tmp_path_factory):
    return resolve_detector(tiny_owlv2(tmp_path_factory.mktemp("owlv2")))


def assert_one_pass_equals_k_passes(ref, pictures, queries):
    """Compares with the library's own forward and post-processing, one query at a time."""
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    source = ref.name.removeprefix("hf:")
    model = AutoModelForZeroShotObjectDetection.from_pretrained(source).eval()
    processor = AutoProcessor.from_pretrained(source, backend="pil")
    found = detect(ref, pictures, queries, CPU)
    for n, image in enumerate(pictures):
        limits = torch.tensor(image.size * 2)
        for c, query in enumerate(queries):
            with torch.no_grad():
                outputs = model(**processor(text=[query], images=image, return_tensors="pt"))
            (alone,) = processor.post_process_grounded_object_detection(outputs, 0, [image.size[::-1]])
            boxes = (alone["boxes"] / limits).clamp(0, 1)
            best = alone["scores"].where(geometry.area(boxes) > 0, 0).argmax()
            assert torch.allclose(found["boxes"][n, c].float(), boxes[best], atol=5e-4)
            assert torch.allclose(found["scores"][n, c], alone["scores"][best], atol=1e-4)
    return found


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_one_pass_gives_each_class_the_box_of_its_own_pass(family, request):
    pictures = Drawn([(48, 48), (60, 24), (24, 60)])
    found = assert_one_pass_equals_k_passes(request.getfixturevalue(family), pictures, QUERIES)
    assert any(len(boxes.unique(dim=0)) > 1 for boxes in found["boxes"]), "the queries must matter"


def test_in_a_single_pass_each_box_goes_to_its_best_query_as_in_the_library(owlvit):
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    source = owlvit.name.removeprefix("hf:")
    model = AutoModelForZeroShotObjectDetection.from_pretrained(source).eval()
    processor = AutoProcessor.from_pretrained(source, backend="pil")
    pictures, rivals = Drawn([(48, 48), (60, 24)]), torch.tensor([[4, 0, 2, 1], [1, 3, 0, 2]])
    found = detect(owlvit, pictures, QUERIES, CPU, rivals=rivals)
    for n, image in enumerate(pictures):
        with torch.no_grad():
            outputs = model(
                **processor(text=[QUERIES[one] for one in rivals[n]], images=image, return_tensors="pt")
            )
        (together,) = processor.post_process_grounded_object_detection(outputs, 0, [image.size[::-1]])
        best = [together["scores"].where(together["labels"] == k, 0).max() for k in range(4)]
        assert torch.allclose(found["scores"][n], torch.stack(best), atol=1e-4)
    apart = detect(owlvit, pictures, QUERIES, CPU)["scores"].gather(1, rivals)
    assert (found["scores"] < apart - 1e-3).any()
    # So with `primary: best`, both ways give one crop.
    assert torch.allclose(found["scores"].amax(1), apart.amax(1))


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_wide_tall_and_tiny_images_are_detected_and_cropped(family, request):
    pictures = Drawn([(40_000, 3), (1, 900), (1, 1), (3, 3)])
    found = detect(request.getfixturevalue(family), pictures, QUERIES, CPU)
    assert found["sizes"].tolist() == [list(size) for size in pictures.sizes]
    plan = plan_crops(GUIDED, pictures, found, torch.arange(5).expand(4, 5))
    assert (geometry.area(plan.boxes) > 0).all()
    assert (plan.boxes[:, 0, 2:] <= found["sizes"]).all()


def test_shards_concatenate_and_each_image_is_read_once(owlvit):
    pictures, steps = Drawn([(40, 30), (30, 40), (20, 20)]), []
    found = detect(owlvit, pictures, QUERIES, CPU, steps.append)
    assert (sum(steps), sorted(pictures.decoded)) == (3, [0, 1, 2])
    shards = [detect(owlvit, pictures.take(part), QUERIES, CPU) for part in ([0], [], [1, 2])]
    for name, values in found.items():
        assert torch.equal(torch.cat([shard[name] for shard in shards]), values)


def test_every_word_of_a_long_query_counts_and_the_user_is_told(owlvit, caplog):
    middle = " spotted long-tailed" * 5
    queries = [f"red{middle} cat", f"red{middle} dog", f"big{middle} cat", "wren"]
    scores = detect(owlvit, Drawn([(40, 30)]), queries, CPU)["scores"][0]
    assert len(scores.unique()) == 4
    assert "3 of 4 detector queries" in caplog.text
    assert torch.allclose(scores[3], detect(owlvit, Drawn([(40, 30)]), ["wren"], CPU)["scores"])


def test_the_fingerprint_follows_weights_and_preprocessing_not_the_folder(owlvit, tmp_path):
    assert {pickle.loads(pickle.dumps(owlvit))} == {owlvit}
    copy = shutil.copytree(owlvit.name.removeprefix("hf:"), tmp_path / "copy")
    assert resolve_detector(f"hf:{copy}").fingerprint == owlvit.fingerprint
    settings = copy / "preprocessor_config.json"
    settings.write_text(settings.read_text().replace('"do_normalize": true', '"do_normalize": false'))
    assert resolve_detector(f"hf:{copy}").fingerprint != owlvit.fingerprint
    assert resolve_detector(tiny_owlvit(tmp_path / "other", seed=1)).fingerprint != owlvit.fingerprint


def test_what_is_no_detector_is_refused(owlvit, tmp_path):
    other = shutil.copytree(owlvit.name.removeprefix("hf:"), tmp_path / "other")
    (other / "config.json").write_text('{"model_type": "bert"}')
    for name, cause in [
        ("google/owlvit-base-patch32", "hf:"),
        ("timm:resnet18", "hf:"),
        (f"hf:{tmp_path}/missing", "missing"),
        (f"hf:{other}", "bert"),
    ]:
        with pytest.raises(InputError, match=cause) as refusal:
            resolve_detector(name)
        assert refusal.value.key == "cropping.detector"


def test_a_checkpoint_without_trained_heads_is_refused(owlvit, tmp_path):
    from transformers import OwlViTModel

    folder = shutil.copytree(owlvit.name.removeprefix("hf:"), tmp_path / "towers")
    OwlViTModel.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(InputError, match="box_head"):
        detect(resolve_detector(f"hf:{folder}"), Drawn([(8, 8)]), QUERIES, CPU)


@pytest.mark.slow
@pytest.mark.long
def test_the_real_detector_needs_only_one_pass(real_data):
    names, birds = small_test_birds(real_data / "CUB_200_2011")
    queries = GUIDED.queries([*names[:2], "branch"])
    assert_one_pass_equals_k_passes(resolve_detector(GUIDED.detector), [birds[0][0]], queries)


@pytest.mark.slow
@pytest.mark.long
def test_the_real_detector_finds_small_birds(real_data):
    assert primary_ious(real_data / "CUB_200_2011", sample=12, candidates=5).quantile(0.5) >= 0.8
