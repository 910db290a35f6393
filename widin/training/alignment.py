"""Brings a separately trained image tower into the text tower's space, by CLIP's contrastive loss."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from widin.core.settings import AddedLater
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.encoders.prompts import PAPER_PROMPT, Templates
from widin.model.layers import Layer, new_linear, unit
from widin.training.loop import Batch, seeded, sum_over_workers, train, trainable
from widin.training.losses import clip_contrastive
from widin.training.schedule import LoopSettings

PAPER_STEPS = 1080
"""Ninety epochs of all of CUB, in batches of 512."""
DEFAULT_LR = {"none": 1e-3, "linear": 1e-3, "finetune": 1e-4}


class AlignSettings(LoopSettings):
    usual = 90, PAPER_STEPS

    mode: Literal["none", "linear", "finetune"] = "none"
    lr: PositiveFloat | None = None  # type: ignore[assignment]
    """By default 1e-3 for `linear` and 1e-4 for `finetune`."""
    batch_size: PositiveInt = 512
    temperature: PositiveFloat = 0.07
    prompts: Templates = [PAPER_PROMPT]
    """Its own, so that searching prompt sets does not repeat the alignment."""
    micro_batch: PositiveInt | None = None
    """`finetune`: how many images a worker holds activations for at once."""
    batch_norm: Literal["frozen", "train"] = "frozen"
    """`finetune`: with `train`, the result depends on `workers` and `micro_batch`."""
    augment: bool = True
    """`finetune`: random resized crops and flips."""
    precision: Annotated[Literal["auto", "fp32", "bf16"] | None, AddedLater(None)] = None
    """`finetune`: of the training. By default that of `encoders`."""

    def loop(self, images: int) -> LoopSettings:
        steps = None if self.epochs else self.epochs_for(images) * self.batches(images)
        shared = self.model_dump(include={"epochs", "batch_size", "weight_decay"})
        return LoopSettings(lr=self.lr or DEFAULT_LR[self.mode], steps=steps, **shared)


def new_projection(inputs: int, outputs: int, joint: bool, seed: int) -> dict[str, Tensor]:
    """A joint model is aligned already, so it starts from the identity."""
    if joint:
        return {"weight": torch.eye(inputs), "bias": torch.zeros(inputs)}
    return new_linear(inputs, outputs, seeded(seed))


def gathered_gradient(
    context: Context, batch: Batch, mine: Tensor, loss_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """This worker's term of a loss over all workers' outputs, and the loss's gradient at its own outputs.

    Every worker computes the whole loss, so negatives come from the whole batch and no factor of the
    world size arises.
    """
    everyone = mine.new_zeros(len(batch.rows), mine.shape[1])
    everyone[batch.share] = mine.detach()
    per_row = loss_of(sum_over_workers(context, everyone).requires_grad_())
    (gradient,) = torch.autograd.grad(per_row.mean(), everyone)
    return batch.mean(per_row[batch.share]), gradient[batch.share]


def _align(
    context: Context,
    features: Tensors,
    labels: Tensor,
    anchors: Tensor,
    loop: LoopSettings,
    temperature: float,
    joint: bool,
    seed: int,
) -> Tensors:
    """Trains one linear layer on stored embeddings. Gives `projection/*` and the aligned `x` [N, D]."""
    x, labels, anchors = (tensor.to(context.device) for tensor in (features["x"], labels, anchors))
    parameters = trainable(new_projection(x.shape[1], anchors.shape[1], joint, seed), context.device)
    projection = Layer("linear", parameters)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        texts = anchors[labels[batch.rows]]
        mine = projection(x[batch.mine])
        loss, gradient = gathered_gradient(
            context, batch, mine, lambda images: clip_contrastive(unit(images), texts, temperature)
        )
        mine.backward(gradient)
        return {"loss": loss}

    weights = prefixed("projection", parameters)
    result = train(context, step, weights=weights, size=len(x), settings=loop, seed=seed)
    with torch.no_grad():
        return result | {"x": unit(projection(x))}


def _project(context: Context, features: Tensors, projection: Tensors) -> Tensors:
    return {"x": unit(Layer("linear", projection)(features["x"]))}


ALIGN = Stage("align", 1, _align)
PROJECT = Stage("project", 1, _project, brief=True)
