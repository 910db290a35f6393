"""Brings a separately trained image tower into the text tower's space, by CLIP's contrastive loss."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.model.layers import Layer, new_linear, unit
from widin.recipe.schedule import LoopSettings
from widin.training.batch import Batch
from widin.training.loop import seeded, sum_over_workers, train, trainable
from widin.training.losses import clip_contrastive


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
