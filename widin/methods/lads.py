"""LADS (Dunlap et al. 2023): networks learn to move images to each named target, and a probe trains on both."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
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
from widin.training.loop import Batch, LoopSettings, descend, seeded, train, trainable


class LadsSettings(LoopSettings):
    lr: PositiveFloat = 1e-3
    epochs: PositiveInt = 50
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The direction loss's share. The rest is class consistency."""
    temperature: PositiveFloat = 0.07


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

    def moved(images: Tensor) -> Tensor:
        return unit(torch.stack([mlp(images, **network) for network in networks]))

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images, classes = x[batch.mine], labels[batch.mine]
        augmented = moved(images)
        direction = batch.mean(losses.direction(augmented - images, shifts[:, classes]))
        logits = (augmented @ anchors.T / settings.temperature).flatten(0, 1)
        consistency = batch.mean(F.cross_entropy(logits, classes.repeat(len(shifts)), reduction="none"))
        loss = settings.alpha * direction + (1 - settings.alpha) * consistency
        return descend(loss, direction=direction, consistency=consistency)

    weights = {
        name: one for at, network in enumerate(networks) for name, one in prefixed(str(at), network).items()
    }
    result = train(context, step, weights=weights, size=len(x), settings=settings, seed=seed)
    with torch.no_grad():
        return result | {"x": torch.cat([x, *moved(x)])}


AUGMENT = Stage("lads", 1, _augment)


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
