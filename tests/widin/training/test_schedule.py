import math

import pytest
import torch

from orchestrator.compare.cautions import convergence_remarks
from orchestrator.spec.reading import read_spec
from orchestrator.stages.store import Journal
from orchestrator.storage.place import Place
from orchestrator.storage.results import Training
from tests.support.workshop import CPU
from widin.core.stage import Context, curve_epochs
from widin.recipe.schedule import Schedule
from widin.recipe.sections import Recipe
from widin.training.loop import MOST_POINTS, descend, train, trainable

ALL_OF_CUB = 5994
SECTIONS = {name: one for name, one in Recipe(encoders={"image": "hf:a/b"}) if isinstance(one, Schedule)}


def steps_of(schedule, images):
    return schedule.epochs_for(images) * schedule.batches(images)


@pytest.mark.parametrize("name", ["cub", "widin_table1_cub", "cub_unimodal"])
def test_the_bundled_specs_take_the_papers_steps_on_all_of_cub(name):
    spec = read_spec(name)[0]
    assert (spec.projector.epochs, spec.head.epochs, spec.align.epochs) == (None, None, None)
    assert [steps_of(one, ALL_OF_CUB) for one in (spec.projector, spec.head)] == [60 * 94] * 2
    assert spec.align.loop(ALL_OF_CUB).epochs_for(ALL_OF_CUB) == 90


@pytest.mark.parametrize("name", SECTIONS)
def test_every_default_schedule_suits_small_and_large_data_and_epochs_overrule_it(name):
    schedule = SECTIONS[name]
    assert steps_of(schedule, 30) >= 300
    assert schedule.epochs_for(400_000) == 10
    assert [schedule.with_values({"epochs": 7}).epochs_for(images) for images in (30, 400_000)] == [7, 7]


def test_the_disentanglers_decay_falls_with_more_images_and_never_overshoots():
    head = SECTIONS["head"]
    assert [head.decay_for(images) for images in (30, 1000, 400_000)] == [20, 20, 1]
    assert head.with_values({"lr": 0.1}).decay_for(30) * 0.1 < 0.011


def fitted(schedule, context=None, rates=None):
    weights = trainable({"w": torch.ones(1)}, CPU)
    optimizer = torch.optim.SGD(weights.values(), schedule.lr)

    def step(batch):
        if rates is not None:
            rates.append(optimizer.param_groups[0]["lr"])
        return descend(batch.mean((weights["w"] - batch.mine).square()))

    def validate():
        return {"loss": weights["w"][0]}

    options = {"size": 6, "settings": schedule, "seed": 0, "validate": validate}
    return train(context or Context(CPU), step, weights=weights, optimizers=[optimizer], **options)


def test_the_rate_falls_along_a_cosine_unless_epochs_are_given():
    falling, constant = [], []
    fitted(Schedule(lr=0.1, steps=40, batch_size=3), rates=falling)
    fitted(Schedule(lr=0.1, epochs=20, batch_size=3), rates=constant)
    assert falling == pytest.approx([0.05 * (1 + math.cos(math.pi * step / 40)) for step in range(40)])
    assert constant == [0.1] * 40


def test_a_long_training_has_few_points_and_resumes_from_any(tmp_path):
    schedule, reports = Schedule(lr=0.01, steps=1030, batch_size=6), []

    def report(progress):
        reports.append(progress.done)
        if len(reports) == 30:
            raise InterruptedError

    context = Context(CPU, report=report, checkpoints=Journal(Place.parse(tmp_path), 0))
    with pytest.raises(InterruptedError):
        fitted(schedule, context)
    resumed = fitted(schedule, context)
    torch.testing.assert_close(resumed, fitted(schedule), rtol=0, atol=0)
    assert reports == curve_epochs(resumed) == resumed["validation/loss"][:, 0].tolist()
    assert (len(reports) <= MOST_POINTS, reports[-1]) == (True, 1030)


@pytest.mark.parametrize(
    ("loss_at", "warned"),
    [
        (lambda epoch: 2 - epoch / 60, True),
        (lambda epoch: 1 + math.exp(-epoch / 5), False),
        (lambda epoch: 1 / epoch**2, False),
    ],
)
def test_a_loss_that_still_falls_is_a_warning_for_a_head_and_a_note_for_a_projector(
    workshop, loss_at, warned
):
    line = [(epoch, loss_at(epoch)) for epoch in range(1, 61)]
    curves = {"word": {"loss": line}, "head": {"feature": line, "val_loss": [(1, 9), (2, 5), (3, 1)]}}
    trainings = [Training(stage=stage, encoder="", heads=[], curves=curves[stage]) for stage in curves]
    notes, warnings = convergence_remarks(trainings, workshop.ensemble())
    assert notes == ["The loss of the stage 'word' was still falling when its training ended."] * warned
    assert ["'head' was still falling" in text and "more `steps`" in text for text in warnings] == [
        True
    ] * warned
