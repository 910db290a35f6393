import multiprocessing
import sys

import pytest
import torch
from numpy.random import default_rng
from torch.nn.functional import cross_entropy
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.support.datasets import picture
from tests.support.gradients import assert_same_gradients, memory_for, observed
from tests.support.workshop import CPU
from widin.core.stage import Context, under
from widin.encoders import embed_pictures, load_image
from widin.model.layers import Layer, unit
from widin.recipe.training import AlignSettings
from widin.restyle.crops import random_crop

TUNING = {"align.mode": "finetune", "align.epochs": 1, "align.batch_size": 16, "method": "zero_shot"}


def job(workshop, changes=None, image=None):
    towers = {"encoders.image": image or workshop.vit, "encoders.text": workshop.bert}
    return workshop.recorded(towers | TUNING | (changes or {})).last("finetune")


def with_settings(inputs, **changes):
    return inputs | {"settings": inputs["settings"].with_values(changes)}


@pytest.mark.parametrize(
    ("tower", "method"), [("vit", "zero_shot"), ("vit", "linear_probe"), ("resnet", "zero_shot")]
)
def test_micro_batches_give_the_whole_batchs_gradients(workshop, tower, method):
    stage, inputs = job(workshop, {"method": method}, getattr(workshop, tower))
    _, expected = observed(stage, inputs)
    assert_same_gradients(observed(stage, with_settings(inputs, micro_batch=5))[1], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="decoders are forked only on Linux")
def test_each_step_runs_while_the_next_batch_is_decoded_across_epochs_too(workshop):
    stage, inputs = job(workshop)
    pictures, decoded, overlapped = inputs["pictures"], multiprocessing.Semaphore(0), []
    sizes = [len(rows) for rows in torch.arange(len(pictures)).split(16)] * 3

    class Watched:
        def __getitem__(self, position):
            decoded.release()
            return pictures[position]

    # Before a step may end, the pictures of the step after it must have been asked for. One more shows their shape.
    due = iter([1 + sizes[0] + sizes[1], *sizes[2:], 0])

    def wait_for_the_next_batch(*_):
        overlapped.append(all(decoded.acquire(timeout=5) for _ in range(next(due))))

    with register_optimizer_step_pre_hook(wait_for_the_next_batch):
        stage.compute(Context(CPU), **with_settings(inputs, epochs=3) | {"pictures": Watched()})
    assert overlapped == [True] * 6
    assert not decoded.acquire(block=False)
    assert not multiprocessing.active_children()


def test_out_of_memory_halves_the_micro_batch_and_changes_no_gradient(workshop):
    stage, inputs = job(workshop)
    with memory_for(5) as sizes:
        _, found = observed(stage, inputs)
    assert sizes[:3] == [16, 8, 4]
    assert_same_gradients(found, observed(stage, inputs)[1])


@pytest.mark.parametrize(("images", "batch_norm"), [(0, "frozen"), (5, "train")])
def test_out_of_memory_is_final_where_halving_cannot_help_or_would_change_the_result(
    workshop, images, batch_norm
):
    stage, inputs = job(workshop, {"align.batch_norm": batch_norm}, workshop.resnet)
    with memory_for(images), pytest.raises(torch.OutOfMemoryError):
        observed(stage, inputs)


@pytest.mark.parametrize("method", ["zero_shot", "linear_probe"])
def test_each_epoch_reports_the_validation_accuracy_which_changes_no_weight(workshop, method):
    changes = {"method": method, "align.batch_norm": "train", "align.epochs": 2}
    (stage, inputs), reports = job(workshop, changes, workshop.resnet), []
    images, watched = workshop.eval_set, Context(CPU, report=reports.append)
    output = stage.compute(watched, **inputs | {"validation": (images.pictures, images.labels)})
    torch.testing.assert_close(
        under("tower", output), under("tower", stage.compute(Context(CPU), **inputs)), rtol=0, atol=0
    )
    assert [(report.done, report.images) for report in reports] == [(1, 30), (2, 60)]
    (encoder := load_image(inputs["tower"].ref)).load_state_dict(under("tower", output))
    x, anchors = embed_pictures(encoder, images.pictures, CPU, "fp32"), inputs["anchors"]
    projection = Layer("linear", under("projection", output))
    logits = projection(x) if anchors is None else unit(projection(unit(x))) @ anchors.T / 0.07
    assert reports[-1].metrics["val_accuracy"] == pytest.approx(
        100 * (logits.argmax(1) == images.labels).float().mean()
    )
    assert reports[-1].metrics["val_loss"] == pytest.approx(
        cross_entropy(logits, images.labels).item(), rel=1e-3
    )


@pytest.mark.parametrize(
    ("align", "gpus", "workers"),
    [({}, 0, 1), ({}, 3, 3), ({}, 64, 16), ({"mode": "linear"}, 4, 1), ({"batch_norm": "train"}, 4, 1)],
)
def test_automatic_workers_take_the_gpus_where_that_is_worth_it_and_changes_no_result(align, gpus, workers):
    assert AlignSettings(**{"mode": "finetune", "workers": "auto"} | align).workers_on(gpus) == workers


def test_fine_tuning_changes_the_tower_that_embeds_and_learns(workshop):
    model = workshop.fit(workshop.separate_towers() | TUNING | {"align.epochs": 5, "align.lr": 3e-3})
    loss = model.members[0].tower.tuned["curve/loss"]
    assert loss[-1] < loss[0]
    assert workshop.accuracy(model) >= 90
    before, after = (
        load_image(model.members[0].tower.ref).state_dict(),
        model.members[0].tower.load().state_dict(),
    )
    assert sum(not torch.equal(before[name], after[name]) for name in before) > len(before) / 2


@pytest.mark.parametrize(("batch_norm", "updates"), [("frozen", 0), ("train", 4)])
def test_batch_norm_sees_each_micro_batch_once_or_not_at_all(workshop, batch_norm, updates):
    stage, inputs = job(workshop, {"align.batch_norm": batch_norm, "align.micro_batch": 8}, workshop.resnet)
    before = load_image(inputs["tower"].ref).state_dict()
    after = under("tower", workshop.stored.run(stage, **inputs))
    assert {int(after[name] - before[name]) for name in after if "num_batches" in name} == {updates}
    assert {torch.equal(after[name], before[name]) for name in after if "running_mean" in name} == {
        not updates
    }


@pytest.mark.parametrize("change", [{"align.workers": 2}, {"align.micro_batch": 8}])
@pytest.mark.parametrize(("batch_norm", "keys"), [("frozen", 1), ("train", 2)])
def test_the_batchs_layout_enters_the_key_only_where_batch_norm_trains(workshop, change, batch_norm, keys):
    jobs = [job(workshop, {"align.batch_norm": batch_norm} | one, workshop.resnet) for one in ({}, change)]
    assert len({stage.id(inputs) for stage, inputs in jobs}) == keys


@pytest.mark.parametrize("size", [(1, 1), (300, 2), (40, 40)])
def test_augmentation_is_fixed_by_its_draw_and_stays_inside(size):
    image = picture("cat", "photo", 0).resize(size)
    crops = [random_crop(image, default_rng(draw)) for draw in range(10)]
    assert crops[3] == random_crop(image, default_rng(3))
    assert all(0 < crop.width <= image.width and 0 < crop.height <= image.height for crop in crops)
    assert size == (1, 1) or len({crop.tobytes() for crop in crops}) > 5


def test_fine_tuning_has_a_precision_apart_from_the_embeddings(workshop):
    changes = {
        "align.mode": "finetune",
        "encoders.precision": "fp32",
        "align.precision": "bf16",
        "align.epochs": 1,
    }
    recording = workshop.recorded(changes | {"method": "class_means"})
    assert [recording.last(name)[1]["tower"].precision for name in ("finetune", "embed")] == ["bf16", "fp32"]
