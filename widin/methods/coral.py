"""Deep CORAL (Sun and Saenko 2016), as DomainBed uses it: the sources' features get one mean and covariance."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.recipe.methods import AdapterSettings, CoralSettings
from widin.training.adapter import Adapter, Strata, adapter_head
from widin.training.batch import Batch
from widin.training.loop import descend, train


def distance(features: Tensor) -> Tensor:
    """[sources, B, D] -> the mean, over pairs of sources, of the mean squared gaps in mean and in covariance."""
    means = features.mean(1)
    centred = features - means[:, None]
    covariances = centred.mT @ centred / max(1, features.shape[1] - 1)
    gaps = [
        (means[a] - means[b]).square().mean() + (covariances[a] - covariances[b]).square().mean()
        for a, b in combinations(range(len(features)), 2)
    ]
    return torch.stack(gaps).mean() if gaps else features.new_zeros(())


def _train(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    domains: Tensor,
    classes: int,
    settings: CoralSettings,
    seed: int,
) -> Tensors:
    x, labels = embeddings["x"].to(context.device), labels.to(context.device)
    adapter, sources = Adapter.new(x, classes, seed), Strata.of(domains, context.device)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        rows = sources.from_each(batch)
        features = adapter.features(x[rows])
        classification = F.cross_entropy(adapter.logits(features).flatten(0, 1), labels[rows].flatten())
        # At unit variance, so that the weight means the same at any width.
        apart = distance(features * x.shape[1] ** 0.5)
        return descend(classification + settings.weight * apart, classification=classification, coral=apart)

    size = int(sources.sizes.max())
    curves = train(context, step, weights=adapter.trainable, size=size, settings=settings, seed=seed)
    return {**curves, **adapter.tensors}


CORAL = Stage("coral", 1, _train)


def on_sources(stage: Stage, lab: Lab, settings: AdapterSettings) -> Node[Head]:
    return later(adapter_head, lab.on_embeddings(stage, domains=lab.domains, settings=settings))


METHOD = Method(
    "CORAL with frozen embeddings",
    partial(on_sources, CORAL),
    {"coral.weight": (1.0, 0.1, 10.0)},  # The default comes first, and so wins a tie.
    uses_text=False,
    several_sources=True,
)
