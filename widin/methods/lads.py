"""LADS (Dunlap et al. 2023): networks learn to move images to each named target, and a probe trains on both."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.fitting.lab import Lab
from widin.fitting.sections import Sections
from widin.methods import linear_probe
from widin.methods.base import PROMPT_KEYS, Method, Step
from widin.methods.global_direction import domain_shifts
from widin.model.head import Head
from widin.model.layers import mlp, new_mlp, unit
from widin.training import losses
from widin.training.loop import Batch, descend, seeded, train, trainable
from widin.training.schedule import LoopSettings, Steps


class LadsSettings(LoopSettings):
    lr: PositiveFloat = 1e-3
    steps: Steps = 4800
    """The authors' 200 epochs of CUB."""
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 0.05
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The direction loss's share. The rest is class consistency."""
    temperature: PositiveFloat = 1.0


def _augment(
    context: Context,
    features: Tensors,
    labels: Tensor,
    anchors: Tensor,
    shifts: Tensor,
    settings: LadsSettings,
    seed: int,
) -> Tensors:
    """Gives `x` [(1 + T) N, D]: the features, then their images under each target's network."""
    x, labels, anchors, shifts = (one.to(context.device) for one in (features["x"], labels, anchors, shifts))
    width, generator = x.shape[1], seeded(seed)
    networks = [trainable(new_mlp(width, width // 2, width, generator), context.device) for _ in shifts]

    rarity = 1 / torch.bincount(labels, minlength=len(anchors)).clamp(min=1)

    def moves(images: Tensor) -> Tensor:
        return torch.stack([mlp(images, **network) for network in networks])

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images, classes = x[batch.mine], labels[batch.mine]
        move = moves(images)
        direction = batch.mean(losses.direction(move, shifts[:, classes]))
        logits = (unit(images + move) @ anchors.T / settings.temperature).flatten(0, 1)
        weighted = F.cross_entropy(logits, classes.repeat(len(shifts)), rarity, reduction="sum")
        consistency = weighted / rarity[labels[batch.rows]].sum()
        loss = settings.alpha * direction + (1 - settings.alpha) * consistency
        return descend(loss, direction=direction, consistency=consistency)

    weights = {
        name: one for at, network in enumerate(networks) for name, one in prefixed(str(at), network).items()
    }
    result = train(context, step, weights=weights, size=len(x), settings=settings, seed=seed)
    with torch.no_grad():
        return result | {"x": torch.cat([x, *unit(x + moves(x))])}


AUGMENT = Stage("lads", 2, _augment)


def _fit(lab: Lab, settings: LadsSettings) -> Head:
    shifts = domain_shifts(lab)
    features = lab.runner.run(
        AUGMENT,
        workers=settings.workers,
        features=lab.features,
        labels=lab.labels,
        anchors=lab.anchors(),
        shifts=shifts,
        settings=settings,
        seed=lab.recipe.seed,
    )
    labels = lab.labels.repeat(1 + len(shifts))
    return lab.head(linear_probe.probe(lab, features, labels, lab.recipe.section("linear_probe")))


def _steps(recipe: Sections, settings: LadsSettings) -> list[Step]:
    moving = Step("lads", ("lads", "prompts.domains", *PROMPT_KEYS), settings.workers, "lads")
    return [moving, *linear_probe.METHOD.steps(recipe, None)]


METHOD = Method(
    "LADS", fit=_fit, steps=_steps, settings=LadsSettings, tuning=linear_probe.METHOD.tuning, told_target=True
)
