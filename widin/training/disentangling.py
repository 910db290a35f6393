"""The disentangler F_D and the cosine classifier F_C, and the stage that trains them on stored embeddings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import AdamW, Optimizer

from widin import plugins
from widin.core.settings import Settings
from widin.core.stage import Context, Stage, Tensors, prefixed, under
from widin.model.layers import Layer, mlp, new_linear, new_mlp, unit
from widin.plugins.terms import Terms, term_losses
from widin.recipe.training import HeadLoss, HeadSettings
from widin.training import losses
from widin.training.batch import Batch
from widin.training.loop import descend, seeded, train, trainable
from widin.training.validation import HeldOut, validator

Part = Literal["disentangler", "classifier"]

SAMPLE = 8192


@dataclass(frozen=True)
class WidinModules:
    """Both modules' tensors, with their losses for each row."""

    weights: Tensors
    settings: HeadSettings
    loss: HeadLoss
    margins: Tensor
    images: int

    @classmethod
    def new(
        cls, x: Tensor, anchors: Tensor, labels: Tensor, settings: HeadSettings, loss: HeadLoss, seed: int
    ) -> "WidinModules":
        """x [N, D] and anchors [C, D]. The disentangler starts near zero, so an untrained head is the zero-shot one."""
        classes, width = anchors.shape
        disentangler = new_mlp(width, settings.hidden or width, width, seeded(seed))
        # Not exactly zero, where the direction loss has no gradient worth following.
        disentangler |= {name: disentangler[name] * 1e-2 for name in ("weight", "bias")}
        # Its own generator, so that the disentangler's width cannot change a classifier that stands alone.
        generator = seeded(seed, 0, 1)
        start = anchors if settings.init == "anchors" else new_linear(width, classes, generator)["weight"]
        classifier = {"weight": unit(start)} | ({"adapter": torch.eye(width)} if settings.adapter else {})
        weights = prefixed("disentangler", disentangler) | prefixed("classifier", classifier)
        margins = losses.class_margins(labels, classes, loss.logit_adjustment)
        fixed = prefixed("disentangler", _standardising(x)) if settings.standardise else {}
        return cls(trainable(weights, anchors.device) | fixed, settings, loss, margins, len(x))

    def of(self, *parts: Part) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.weights.items() if name.partition("/")[0] in parts}

    def optimizer(self, *parts: Part, **others: Tensor) -> Optimizer:
        settings = self.settings
        decays = {"disentangler": settings.decay_for(self.images), "classifier": settings.weight_decay}
        groups = [
            {
                "params": [tensor for tensor in self.of(part).values() if tensor.requires_grad],
                "weight_decay": decays[part],
            }
            for part in parts
        ]
        groups += [{"params": [*others.values()]}] if others else []
        return AdamW(groups, settings.lr, weight_decay=settings.weight_decay, fused=True)

    def residual(self, x: Tensor) -> Tensor:
        tensors = under("disentangler", self.weights)
        if "centre" in tensors:
            x = (x - tensors.pop("centre")) / tensors.pop("spread")
        return mlp(x, **tensors)

    def feature_loss(self, predicted: Tensor, target: Tensor) -> Tensor:
        measure = losses.squared_error if self.loss.feature_kind == "mse" else losses.direction
        return measure(predicted, target)

    def classification_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        logits = classifier_layer(self.weights, self.settings)(features)
        return F.cross_entropy(logits + self.margins, labels, reduction="none")


def _standardising(x: Tensor) -> dict[str, Tensor]:
    sample = x[:: math.ceil(len(x) / SAMPLE)]
    centre = sample.mean(0)
    # Identical images have no spread, and any scale suits them.
    return {"centre": centre, "spread": (sample - centre).square().mean().sqrt().clamp(min=1e-3)}


def disentangler_layer(trained: Tensors) -> Layer:
    """Standardising is linear, so it is folded into the first layer."""
    tensors = under("disentangler", trained)
    if "centre" in tensors:
        weight = tensors["hidden_weight"] / tensors.pop("spread")
        tensors |= {
            "hidden_weight": weight,
            "hidden_bias": tensors["hidden_bias"] - weight @ tensors.pop("centre"),
        }
    return Layer("residual", tensors)


@torch.no_grad()
def with_mean_length(
    trained: Tensors, features: Tensors, labels: Tensor, anchors: Tensor, scale: float
) -> Tensors:
    """The direction loss leaves the length of F_D(x) to chance. This makes it the targets', on average."""
    rows = slice(None, None, math.ceil(len(labels) / SAMPLE))
    x = features["x"][rows]
    targets = scale * (anchors[:, labels[rows]] - trained.get("worded", features["x"][None])[:, rows])
    predicted = disentangler_layer(trained)(x) - x
    factor = targets.norm(dim=-1).mean() / predicted.norm(dim=-1).mean().clamp(min=1e-12)
    return {
        **trained,
        **{name: factor * trained[name] for name in ("disentangler/weight", "disentangler/bias")},
    }


def classifier_layer(trained: Tensors, settings: HeadSettings) -> Layer:
    return Layer("cosine", under("classifier", trained), {"temperature": settings.temperature})


def pick_prompts(draws: Tensor, prompts: int, misaligned: bool) -> tuple[Tensor, Tensor]:
    """For each row, the prompt of its t_x and the prompt of its t_c."""
    own = draws[:, 0] % prompts
    return own, (own + 1 + draws[:, 1] % (prompts - 1)) % prompts if misaligned else own


def _train_head(
    context: Context,
    features: Tensors,
    words: Tensors | None,
    labels: Tensor,
    anchors: Tensor,
    misaligned: bool,
    parts: tuple[Part, ...],
    coupled: bool,
    settings: HeadSettings,
    loss: HeadLoss,
    seed: int,
    validation: HeldOut | None = None,
    own_terms: Terms | None = None,
) -> Tensors:
    """WIDIn's second step. words holds `worded` [P, N, D] and anchors is [P, C, D], for P prompts.

    With no words, x stands in for t_x. `coupled` also trains the classifier on x + F_D(x).
    """
    x, labels, anchors = (tensor.to(context.device) for tensor in (features["x"], labels, anchors))
    worded = x.expand(len(anchors), -1, -1) if words is None else words["worded"].to(context.device)
    head = WidinModules.new(x, unit(anchors.mean(0)), labels, settings, loss, seed)
    # One of the two modules may have been trained with the projector.
    earlier = {name: words[name].to(context.device) for name in head.weights if words and name in words}
    weights = head.of(*parts)
    classifier = classifier_layer(earlier | weights, settings)
    own_losses = term_losses(context, own_terms or {})

    def invariant_of(images: Tensor) -> Tensor:
        return disentangler_layer(earlier | weights)(images)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        rows = batch.mine
        images, classes = x[rows], labels[rows]
        own, other = pick_prompts(batch.draws[batch.share], len(anchors), misaligned)
        target = settings.scale * (anchors[other, classes] - worded[own, rows])
        terms = {}
        if "disentangler" in parts:
            predicted = head.residual(images)
            terms["feature"] = batch.mean(head.feature_loss(predicted, target))
        if "classifier" in parts:
            per_row = head.classification_loss(images + target, classes)
            if coupled:
                per_row = (per_row + head.classification_loss(images + predicted, classes)) / 2
            terms["classification"] = batch.mean(per_row)
        total = weighted(loss, terms)
        if own_terms:
            invariant = invariant_of(images)
            given = plugins.Batch(
                images, classes, unit(anchors.mean(0)), worded[own, rows], invariant, classifier(invariant)
            )
            total, terms = with_own_terms(batch, total, terms, own_terms, own_losses(given))
        return descend(total, **terms)

    validate = validator(validation, context.device, lambda images: classifier(invariant_of(images)))
    return train(
        context,
        step,
        weights=weights,
        optimizers=[head.optimizer(*parts)],
        size=len(x),
        settings=settings,
        seed=seed,
        validate=validate,
        replayable=not own_terms,
    )


def _train_classifier(
    context: Context,
    features: Tensors,
    labels: Tensor,
    anchors: Tensor,
    parts: tuple[Part, ...],
    settings: HeadSettings,
    logit_adjustment: float,
    seed: int,
    validation: HeldOut | None = None,
) -> Tensors:
    """The same modules under cross-entropy alone. anchors is [C, D]."""
    x, labels, anchors = (tensor.to(context.device) for tensor in (features["x"], labels, anchors))
    head = WidinModules.new(x, anchors, labels, settings, HeadLoss(logit_adjustment=logit_adjustment), seed)

    def adjusted(images: Tensor) -> Tensor:
        return images + head.residual(images) if "disentangler" in parts else images

    def step(batch: Batch) -> Mapping[str, Tensor]:
        return descend(batch.mean(head.classification_loss(adjusted(x[batch.mine]), labels[batch.mine])))

    weights, classifier = head.of(*parts), classifier_layer(head.weights, settings)
    validate = validator(validation, context.device, lambda images: classifier(adjusted(images)))
    return train(
        context,
        step,
        weights=weights,
        optimizers=[head.optimizer(*parts)],
        size=len(x),
        settings=settings,
        seed=seed,
        validate=validate,
        replayable=True,
    )


def weighted(weights: Settings, terms: Mapping[str, Tensor]) -> Tensor:
    """The sum of the terms, each times the setting of its name."""
    return torch.stack([getattr(weights, name) * term for name, term in terms.items()]).sum()


def with_own_terms(
    batch: Batch, total: Tensor, terms: Tensors, own: Terms, per_row: Tensors
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and its named parts, with users' terms added."""
    means = {name: batch.mean(tensor) for name, tensor in per_row.items()}
    total = sum((own[name][1] * mean for name, mean in means.items()), total)
    return total, {**terms, **{f"term_{name}": mean for name, mean in means.items()}}


DISENTANGLE = Stage("head", 1, _train_head)
CLASSIFIER = Stage("classifier", 1, _train_classifier)
