"""TSC (Li et al. 2022): contrastive training pulls each class to one of some evenly spread targets."""

import math
from collections.abc import Mapping

import scipy
import torch
from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import unit
from widin.recipe.methods import ContrastSettings, DecoupledSettings, TscSettings
from widin.training.adapter import Adapter, Strata, adapter_head
from widin.training.batch import Batch
from widin.training.decoupling import REBALANCE
from widin.training.loop import adamw, descend, seeded, train

SPREADING_STEPS, SPREADING_RATE, ROWS_AT_ONCE = 20, 0.5, 1024
CENTRE_MOMENTUM = 0.9


def spread_targets(classes: int, width: int, temperature: float, seed: int, device: torch.device) -> Tensor:
    """[classes, width] unit vectors, far apart. Where they fit, they are the corners of a regular simplex."""
    random = torch.randn(classes, width, generator=seeded(seed, 0, 2))
    if classes <= width:
        corners = torch.linalg.qr(random.T).Q.T
        return unit(corners - corners.mean(0)).to(device)
    targets = unit(random).to(device)
    for _ in range(SPREADING_STEPS):
        pushes = []
        for start in range(0, classes, ROWS_AT_ONCE):
            similarity = targets[start : start + ROWS_AT_ONCE] @ targets.T / temperature
            similarity.diagonal(start).fill_(-math.inf)
            pushes.append(similarity.softmax(1) @ targets)
        # Along the sphere, and by no more than the way to a near neighbour.
        push = torch.cat(pushes)
        targets = unit(targets - SPREADING_RATE * (push - (push * targets).sum(1, keepdim=True) * targets))
    return targets


def matched(centres: Tensor, targets: Tensor) -> Tensor:
    """[C] each class's target, so that the distances from the classes' centres add up to the least."""
    distances = (unit(centres) @ targets.T).mul_(-2).add_(2).clamp_(min=0).sqrt_()
    return torch.from_numpy(scipy.optimize.linear_sum_assignment(distances.cpu().numpy())[1]).to(
        targets.device
    )


def _contrast(
    context: Context, embeddings: Tensors, labels: Tensor, classes: int, settings: ContrastSettings, seed: int
) -> Tensors:
    """The first half of the epochs has no targets. After that, classes are matched to them at each epoch's start."""
    x, by_class = embeddings["x"].to(context.device), Strata.of(labels, context.device)
    labels, adapter = labels.to(context.device), Adapter.new(x, classes, seed)
    targets = spread_targets(classes, x.shape[1], settings.temperature, seed, context.device)
    # It is saved with the weights, so that a checkpoint goes on exactly.
    centres = torch.zeros_like(targets)
    assigned = labels.new_zeros(classes)
    steps = torch.zeros((), dtype=torch.long)
    offsets = torch.arange(settings.positives, device=context.device)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        epoch, done = divmod(int(steps.add_(1)) - 1, settings.batches(len(x)))
        targeted = epoch >= max(1, settings.epochs_for(len(x)) // 2)
        if targeted and not done:
            assigned.copy_(matched(centres, targets))
        own, features = labels[batch.rows], adapter.features(x[batch.rows])
        keys = adapter.features(x[by_class.draw(own[:, None], batch.draws[:, :1] + offsets)]).detach()
        logits = (
            features
            @ torch.cat([keys.flatten(0, 1), *([targets] if targeted else [])]).T
            / settings.temperature
        )
        total = logits.logsumexp(1)
        terms = {
            "contrastive": (total - (keys @ features[..., None]).mean((1, 2)) / settings.temperature).mean()
        }
        # Logged before the warm-up ends too, so that the curve has every epoch.
        terms["target"] = (
            total - (targets[assigned[own]] * features).sum(1) / settings.temperature
        ).mean() * targeted
        with torch.no_grad():
            means = unit((own[:, None] == own).to(x.dtype) @ features)
            centres[own] = torch.lerp(means, centres[own], CENTRE_MOMENTUM)
        pull = settings.target_weight / (settings.positives + 1)
        return descend(terms["contrastive"] + pull * terms["target"], **terms)

    weights = {name: tensor for name, tensor in adapter.trainable.items() if name != "classifier"}
    trained = train(
        context,
        step,
        weights=weights | {"centres": centres, "assigned": assigned, "steps": steps},
        optimizers=[adamw(weights, settings)],
        size=len(x),
        settings=settings,
        seed=seed,
    )
    return {**trained, **adapter.tensors, "targets": targets}


CONTRAST = Stage("tsc", 2, _contrast)


def _describe(lab: Lab, settings: TscSettings) -> Node[Head]:
    second = DecoupledSettings(
        epochs=settings.balanced_epochs, steps=settings.steps, batch_size=settings.batch_size
    )
    trained = lab.on_embeddings(CONTRAST, settings=settings.part(ContrastSettings))
    return later(
        adapter_head, trained, lab.on_embeddings(REBALANCE, trained=trained, learn="weights", settings=second)
    )


METHOD = Method("TSC with frozen embeddings", _describe, {"tsc.lr": (1e-4, 1e-3)}, uses_text=False)
