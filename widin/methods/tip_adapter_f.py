"""Tip-Adapter-F: Tip-Adapter whose keys are trained by cross-entropy."""

from collections.abc import Mapping

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import ZERO_SHOT_SCALE, Lab
from widin.methods.base import ZERO_SHOT_KEYS, Method, Step
from widin.methods.tip_adapter import ALPHAS, BETAS, TipSettings, cache_layer, few_shots, with_cache
from widin.model.head import Head
from widin.training.loop import Batch, LoopSettings, descend, train, trainable


class TrainedTipSettings(TipSettings, LoopSettings):
    lr: PositiveFloat = 1e-3
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 256


def _train_keys(
    context: Context,
    features: Tensors,
    labels: Tensor,
    anchors: Tensor,
    settings: TrainedTipSettings,
    seed: int,
) -> Tensors:
    x, labels, anchors = (tensor.to(context.device) for tensor in (features["x"], labels, anchors))
    weights = trainable({"keys": x}, context.device)
    vote = cache_layer(weights["keys"], labels, len(anchors), settings.beta)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        images = x[batch.mine]
        logits = ZERO_SHOT_SCALE * images @ anchors.T + settings.alpha * vote(images)
        return descend(batch.mean(F.cross_entropy(logits, labels[batch.mine], reduction="none")))

    return train(context, step, weights=weights, size=len(x), settings=settings, seed=seed)


KEYS = Stage("cache", 1, _train_keys)


def _fit(lab: Lab, settings: TrainedTipSettings) -> Head:
    features, labels = few_shots(lab, settings.shots)
    trained = lab.runner.run(
        KEYS,
        workers=settings.workers,
        features=features,
        labels=labels,
        anchors=lab.zero_shot_anchors(),
        settings=settings,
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
