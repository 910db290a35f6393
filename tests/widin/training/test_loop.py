import pytest
import torch

from orchestrator.stages.store import Journal
from orchestrator.storage.place import Place
from tests.support.gradients import observed
from tests.support.workshop import CPU, NO_GPU
from widin.core.errors import Diverged
from widin.core.stage import Context
from widin.recipe.schedule import LoopSettings
from widin.training.loop import adamw, descend, train, trainable

THREE_EPOCHS = {f"{loop}.epochs": 3 for loop in ("align", "projector", "head")} | {"projector.batch_size": 16}


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("align", {"align.mode": "linear", "method": "zero_shot"}),
        ("word", {}),
        (
            "word",
            {"widin.schedule": "projector+classifier", "prompts.use": "two", "prompts.combine": "random"},
        ),
        ("head", {}),
        ("finetune", {"align.mode": "finetune", "align.batch_norm": "train", "method": "linear_probe"}),
    ],
)
def test_a_resumed_stage_equals_an_undisturbed_one(workshop, tmp_path, name, changes):
    tower = {"encoders.image": workshop.resnet} if name == "finetune" else {}
    stage, inputs = workshop.recorded(THREE_EPOCHS | tower | changes).last(name)
    journal, epochs = Journal(Place.parse(tmp_path), 0), []

    def report(progress):
        epochs.append(progress.done)
        if progress.done == 1:
            raise Killed

    context = Context(CPU, report=report, checkpoints=journal)
    with pytest.raises(Killed):
        stage.compute(context, **inputs)
    resumed = stage.compute(context, **inputs)
    assert epochs == [1, 2, 3]
    torch.testing.assert_close(resumed, dict(workshop.stored.run(stage, **inputs)), rtol=0, atol=0)


@pytest.mark.parametrize("schedule", ["separate", "projector+disentangler"])
def test_a_projector_continued_across_rungs_equals_one_that_never_paused(workshop, schedule):
    changes = {"projector.epochs": 4, "projector.batch_size": 16, "widin.schedule": schedule}
    paused = workshop.ensemble(changes, pauses=True)
    assert list(paused.rungs()) == [1, 3]
    for epochs, model in (4, paused.model), (3, paused.rungs()[3]):
        straight = workshop.fit(changes | {"projector.epochs": epochs})
        assert workshop.compute(model).members[0].head.fingerprint == straight.members[0].head.fingerprint


@NO_GPU
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("word", {}),
        ("word", {"projector.precision": "bf16", "loss.instance_kind": "supervised"}),
        (
            "word",
            {"widin.schedule": "projector+classifier", "prompts.use": "two", "prompts.combine": "random"},
        ),
        ("word", {"widin.schedule": "projector+disentangler", "prompts.use": "two"}),
        ("head", {"head.adapter": True, "prompts.use": "two", "prompts.combine": "misaligned"}),
        ("head", {"widin.schedule": "disentangler+classifier", "loss.feature_kind": "direction"}),
        ("classifier", {"method": "mlp"}),
    ],
)
def test_replayed_steps_give_the_numbers_of_launched_ones(workshop, monkeypatch, name, changes):
    uneven = {"projector.epochs": 5, "projector.batch_size": 11, "head.epochs": None, "head.steps": 30}
    stage, inputs = workshop.recorded(uneven | {"head.batch_size": 11} | changes).last(name)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(graph) or replay(graph))
    found = observed(stage, inputs, device="cuda")
    assert len(set(replays)) == 2  # Whole batches, and each epoch's last.
    monkeypatch.setattr("widin.training.loop.replayed", lambda step, parameters: step)
    torch.testing.assert_close(found, observed(stage, inputs, device="cuda"), rtol=0, atol=0)


def descend_on(loss_of, seed=0):
    weights, settings = trainable({"w": torch.ones(1)}, CPU), LoopSettings(lr=0.1, epochs=2, batch_size=4)

    def step(batch):
        return descend(batch.mean(loss_of(batch.mine) + 0 * weights["w"]))

    optimizers = [adamw(weights, settings)]
    return train(
        Context(CPU), step, weights=weights, optimizers=optimizers, size=10, settings=settings, seed=seed
    )


def test_each_epoch_sees_each_row_once_in_a_new_order():
    seen = []
    result = descend_on(lambda rows: seen.append(rows.tolist()) or rows)
    first, second = ([row for batch in epoch for row in batch] for epoch in (seen[:3], seen[3:]))
    assert list(map(len, seen)) == [4, 4, 2] * 2
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert result["curve/loss"].tolist() == pytest.approx([4.5, 4.5])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_loss_that_is_not_finite_stops_the_training(value):
    with pytest.raises(Diverged, match=r"epoch 1\. Try a lower learning rate"):
        descend_on(lambda rows: torch.where(rows == 7, value, 0))


def test_a_wild_learning_rate_diverges(workshop):
    with pytest.raises(Diverged):
        workshop.fit({"head.lr": 1e30})
