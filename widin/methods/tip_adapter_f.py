"""Tip-Adapter-F: Tip-Adapter whose keys are trained by cross-entropy, on other crops than they were made of."""

from collections.abc import Mapping

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F
from torch.optim import AdamW

from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import ZERO_SHOT_SCALE, Lab
from widin.methods.base import ZERO_SHOT_KEYS, Method, Step
from widin.methods.tip_adapter import ALPHAS, BETAS, TipSettings, cache_layer, cache_of, few_shots, with_cache
from widin.model.head import Head
from widin.training.loop import Batch, descend, train, trainable
from widin.training.schedule import LoopSettings, Steps

EPSILON = 1e-4


class KeySettings(LoopSettings):
    lr: PositiveFloat = 1e-3
    steps: Steps = 1260
    """The authors' 20 epochs of 16-shot ImageNet."""
    batch_size: PositiveInt = 256
    train_alpha: NonNegativeFloat = 1.17
    train_beta: NonNegativeFloat = 1.0
    """The keys are trained at these two. `alpha` and `beta` are chosen afterwards."""


class TrainedTipSettings(TipSettings, KeySettings):
    pass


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


def _fit(lab: Lab, settings: TrainedTipSettings) -> Head:
    keys, labels = cache_of(lab, settings)
    trained = lab.runner.run(
        KEYS,
        workers=settings.workers,
        keys=keys,
        crops=few_shots(lab, settings.shots, range(settings.views, 2 * settings.views))[0],
        labels=labels,
        anchors=lab.zero_shot_anchors(),
        settings=KeySettings(**settings.model_dump(include=set(KeySettings.model_fields))),
        seed=lab.recipe.seed,
    )
    return with_cache(lab, trained["keys"], labels, settings)


METHOD = Method(
    "Tip-Adapter-F",
    fit=_fit,
    steps=lambda recipe, settings: [
        Step("cache", ("tip_adapter_f", *ZERO_SHOT_KEYS), settings.workers, "tip_adapter_f")
    ],
    settings=TrainedTipSettings,
    tuning={"tip_adapter_f.alpha": ALPHAS, "tip_adapter_f.beta": BETAS},
    training_images="some",
)
