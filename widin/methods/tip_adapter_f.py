"""Tip-Adapter-F: Tip-Adapter whose keys are trained by cross-entropy, on other crops than they were made of."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional as F
from torch.optim import AdamW

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import ZERO_SHOT_SCALE, Lab
from widin.methods.base import Method
from widin.methods.tip_adapter import ALPHAS, BETAS, cache_layer, cache_of, few_shots, with_cache
from widin.model.head import Head
from widin.recipe.methods import KeySettings, TrainedTipSettings
from widin.training.batch import Batch
from widin.training.loop import descend, train, trainable

EPSILON = 1e-4


def _train_keys(
    context: Context,
    keys: Tensor,
    crops: Tensors,
    labels: Tensor,
    anchors: Tensor,
    settings: KeySettings,
    seed: int,
) -> Tensors:
    x, labels, anchors = (tensor.to(context.device) for tensor in (crops["x"], labels, anchors))
    by_view, weights = x.unflatten(0, (-1, len(labels))), trainable({"keys": keys}, context.device)
    vote = cache_layer(weights["keys"], labels, len(anchors), settings.train_beta)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images = by_view[batch.draws[batch.share, 0] % len(by_view), batch.mine]
        logits = ZERO_SHOT_SCALE * images @ anchors.T + settings.train_alpha * vote(images)
        return descend(batch.mean(F.cross_entropy(logits, labels[batch.mine], reduction="none")))

    adamw = AdamW([weights["keys"]], settings.lr, eps=EPSILON, weight_decay=settings.weight_decay, fused=True)
    return train(
        context, step, weights=weights, optimizers=[adamw], size=len(labels), settings=settings, seed=seed
    )


KEYS = Stage("cache", 2, _train_keys)


def _describe(lab: Lab, settings: TrainedTipSettings) -> Node[Head]:
    keys, labels = cache_of(lab, settings)
    trained = lab.step(
        KEYS,
        [f"tip_adapter_f.{name}" for name in KeySettings.model_fields],
        "tip_adapter_f",
        keys=keys,
        crops=few_shots(lab, settings.shots, range(settings.views, 2 * settings.views))[0],
        labels=labels,
        anchors=lab.zero_shot_anchors(),
        settings=settings.part(KeySettings),
        seed=lab.recipe.seed,
    )
    return with_cache(lab, later(lambda output: output["keys"], trained), labels, settings)


METHOD = Method(
    "Tip-Adapter-F",
    _describe,
    {"tip_adapter_f.alpha": ALPHAS, "tip_adapter_f.beta": BETAS},
    training_images="some",
)
