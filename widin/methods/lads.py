"""LADS (Dunlap et al. 2023): networks learn to move images to each named target, and a probe trains on both."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.graph import Node
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.fitting.lab import Lab
from widin.methods import linear_probe
from widin.methods.base import Method
from widin.methods.global_direction import domain_shifts, labels_with_shifts
from widin.model.head import Head
from widin.model.layers import mlp, new_mlp, unit
from widin.recipe.methods import LadsSettings
from widin.training import losses
from widin.training.batch import Batch
from widin.training.loop import descend, seeded, train, trainable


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
    x, labels, anchors, shifts = (
        tensor.to(context.device) for tensor in (features["x"], labels, anchors, shifts)
    )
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
        name: tensor
        for at, network in enumerate(networks)
        for name, tensor in prefixed(str(at), network).items()
    }
    result = train(context, step, weights=weights, size=len(x), settings=settings, seed=seed)
    with torch.no_grad():
        return result | {"x": torch.cat([x, *unit(x + moves(x))])}


AUGMENT = Stage("lads", 2, _augment)


def _describe(lab: Lab, settings: LadsSettings) -> Node[Head]:
    features = lab.step(
        AUGMENT,
        ["lads"],
        "lads",
        features=lab.features,
        labels=lab.labels,
        anchors=lab.anchors(),
        shifts=domain_shifts(lab),
        settings=settings,
        seed=lab.recipe.seed,
    )
    return lab.head(linear_probe.probe(lab, features, labels_with_shifts(lab)))


METHOD = Method("LADS", _describe, linear_probe.METHOD.tuning, told_target=True)
