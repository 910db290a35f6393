"""GroupDRO (Sagawa et al. 2020), with the sources as its groups: training leans on whichever does worst."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Context, Stage, Tensors
from widin.methods.base import Method
from widin.methods.coral import on_sources
from widin.recipe.methods import GroupDroSettings
from widin.training.adapter import Adapter, Strata
from widin.training.batch import Batch
from widin.training.loop import adamw, descend, train


def _train(
    context: Context,
    embeddings: Tensors,
    labels: Tensor,
    domains: Tensor,
    classes: int,
    settings: GroupDroSettings,
    seed: int,
) -> Tensors:
    """Also gives `log_weights`, whose softmax is the sources' last weights."""
    x, labels = embeddings["x"].to(context.device), labels.to(context.device)
    adapter, sources = Adapter.new(x, classes, seed), Strata.of(domains, context.device)
    log_weights = x.new_zeros(len(sources.occupied))

    def step(batch: Batch) -> Mapping[str, Tensor]:
        rows = sources.from_each(batch)
        logits = adapter.logits(adapter.features(x[rows])).flatten(0, 1)
        by_source = F.cross_entropy(logits, labels[rows].flatten(), reduction="none").view_as(rows).mean(1)
        log_weights.add_(settings.eta * by_source.detach())
        return descend((log_weights.softmax(0) * by_source).sum(), worst_source=by_source.amax())

    trained = train(
        context,
        step,
        weights=adapter.trainable | {"log_weights": log_weights},
        optimizers=[adamw(adapter.trainable, settings)],
        size=int(sources.sizes.max()),
        settings=settings,
        seed=seed,
    )
    return {**trained, **adapter.tensors}


GROUP_DRO = Stage("group_dro", 1, _train)
METHOD = Method(
    "GroupDRO with frozen embeddings",
    partial(on_sources, GROUP_DRO),
    {"group_dro.eta": (0.01, 0.001, 0.1)},  # The default comes first, and so wins a tie.
    uses_text=False,
    several_sources=True,
)
