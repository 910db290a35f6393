"""Trains the image tower itself: against class prompts (Table 2), or by cross-entropy for the baseline."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from widin.core.devices import is_out_of_memory
from widin.core.pictures import Pictures
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.encoders import ImageEncoder, load_image
from widin.encoders.prefetch import in_batches, prefetched, upload
from widin.model.layers import Layer, unit
from widin.model.towers import Tower
from widin.recipe.training import AlignSettings
from widin.restyle.crops import random_crop
from widin.training.alignment import gathered_gradient, new_projection
from widin.training.batch import Batch
from widin.training.loop import Validate, adamw, autocast, sum_over_workers, train
from widin.training.losses import clip_contrastive
from widin.training.validation import MOST_IMAGES

PIXELS_OFF_CUDA = 32 * 224 * 224
"""The default micro-batch where the memory is the machine's own, which gives no error when it runs out."""
Result = TypeVar("Result")
log = logging.getLogger(__name__)


class _Network(nn.Module):
    """Pixels -> the text tower's space, or else logits."""

    def __init__(
        self,
        encoder: ImageEncoder,
        projection: Tensors,
        to_text: bool,
        precision: Callable[[], torch.autocast],
    ) -> None:
        super().__init__()
        self.tower, self._to_text, self._precision = encoder, to_text, precision
        self.projection = nn.ParameterDict([*projection.items()])
        self.norms = [part for part in encoder.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]

    def forward(self, pixels: Tensor) -> Tensor:
        with self._precision():
            features = self.tower(pixels).float()
        return Layer("linear", dict(self.projection))(unit(features) if self._to_text else features)

    def train_norms(self, training: bool) -> None:
        for norm in self.norms:
            norm.train(training)

    @contextmanager
    def norms_frozen(self) -> Iterator[None]:
        training = any(norm.training for norm in self.norms)
        self.train_norms(False)
        yield
        self.train_norms(training)

    @contextmanager
    def statistics_kept(self) -> Iterator[None]:
        before = [(buffer, buffer.clone()) for norm in self.norms for buffer in norm.buffers()]
        yield
        for buffer, value in before:
            buffer.copy_(value)


@dataclass
class _MicroBatch:
    size: int
    may_shrink: bool
    """Not where BatchNorm trains, since that would change the result."""

    def fitting(self, attempt: Callable[[], Result]) -> Result:
        """Halves the size until the attempt has enough memory."""
        while True:
            try:
                return attempt()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.may_shrink and self.size > 1):
                    raise
            self.size = math.ceil(self.size / 2)
            log.warning("Out of GPU memory, so fine-tuning goes on in micro-batches of %d", self.size)


def _finetune(
    context: Context,
    tower: Tower,
    pictures: Pictures,
    labels: Tensor,
    anchors: Tensor | None,
    classes: int,
    settings: AlignSettings,
    batch_norm_layout: tuple[int, int | None] | None,
    joint: bool,
    seed: int,
    validation: tuple[Pictures, Tensor] | None = None,
) -> Tensors:
    """Gives `tower/*` and `projection/*`. With no anchors, the projection is a plain classifier.

    `batch_norm_layout` is there to enter the key: BatchNorm in training sees one micro-batch of one worker.
    Dropout stays off, so that nothing else depends on how a batch is cut.
    """
    device, encoder, labels = context.device, load_image(tower.ref), labels.to(context.device)
    anchors = None if anchors is None else anchors.to(device)
    outputs = classes if anchors is None else anchors.shape[1]
    initial = new_projection(encoder.dim, outputs, joint and anchors is not None, seed)
    network = _Network(encoder, initial, anchors is not None, autocast(context, tower.precision))
    network.to(device).requires_grad_().train_norms(settings.batch_norm == "train")
    blank = encoder.preprocess(pictures[0]).zero_().to(device)[None]
    share = math.ceil(min(settings.batch_size, len(labels)) / context.world_size)
    may_shrink = not (network.norms and settings.batch_norm == "train")
    usual = (
        max(1, PIXELS_OFF_CUDA // encoder.input_size**2) if may_shrink and device.type != "cuda" else share
    )
    micro_batch = _MicroBatch(min(share, settings.micro_batch or usual), may_shrink)
    parallel = _in_parallel(network, micro_batch, blank, share) if context.world_size > 1 else None
    forward = parallel or network

    def decode(wanted: tuple[int, int]) -> Tensor:
        row, draw = wanted
        return encoder.preprocess(
            random_crop(pictures[row], np.random.default_rng(draw)) if settings.augment else pictures[row]
        )

    def loss_of(rows: Tensor, found: Tensor) -> Tensor:
        if anchors is None:
            return F.cross_entropy(found, labels[rows], reduction="none")
        return clip_contrastive(unit(found), anchors[labels[rows]], settings.temperature)

    def loss_and_gradient(batch: Batch, mine: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = gathered_gradient(context, batch, mine, partial(loss_of, batch.rows))
        return loss, gradient * context.world_size  # DistributedDataParallel takes the workers' mean.

    def backpropagate(batch: Batch) -> Mapping[str, Tensor]:
        assert batch.pixels is not None
        network.zero_grad()
        if not len(batch.pixels):  # The other workers still wait for its gradients.
            with network.norms_frozen():
                mine = forward(blank)[:0]
        elif len(batch.pixels) <= micro_batch.size:
            mine = forward(batch.pixels)
        else:
            return in_two_passes(batch, batch.pixels.split(micro_batch.size))
        loss, gradient = loss_and_gradient(batch, mine)
        mine.backward(gradient)
        return {"loss": loss}

    def in_two_passes(batch: Batch, chunks: tuple[Tensor, ...]) -> Mapping[str, Tensor]:
        """Cached gradients: a first pass without activations, then each micro-batch again with them."""
        with torch.no_grad(), network.statistics_kept():
            mine = torch.cat([*map(network, chunks)])
        loss, gradient = loss_and_gradient(batch, mine)
        for chunk, part in zip(chunks, gradient.split(micro_batch.size), strict=True):
            with parallel.no_sync() if parallel and chunk is not chunks[-1] else nullcontext():
                forward(chunk).backward(part)
        return {"loss": loss}

    def step(batch: Batch) -> Mapping[str, Tensor]:
        # One of several workers cannot take a step back, so those found their size beforehand.
        return backpropagate(batch) if parallel else micro_batch.fitting(partial(backpropagate, batch))

    def logits_of(pixels: Tensor) -> Tensor:
        with network.norms_frozen():
            found = torch.cat([*map(network, pixels.split(micro_batch.size))])
        return found if anchors is None else unit(found) @ anchors.T / settings.temperature

    weights = prefixed("tower", encoder.state_dict(keep_vars=True))
    weights |= prefixed("projection", dict(network.projection))
    loop = settings.loop(len(labels))
    return train(
        context,
        step,
        weights=weights,
        optimizers=[adamw({name: tensor for name, tensor in weights.items() if tensor.requires_grad}, loop)],
        size=len(labels),
        settings=loop,
        seed=seed,
        decode=decode,
        validate=_validator(context, encoder, *validation, logits_of) if validation else None,
        step_sums_gradients=True,
    )


def _in_parallel(
    network: _Network, micro_batch: _MicroBatch, blank: Tensor, share: int
) -> DistributedDataParallel:
    """Sums gradients while the backward pass runs. First, each worker finds a micro-batch that fits."""

    def try_size() -> None:
        # AdamW's two moments, the buckets that gradients are summed in, and the worker's pixels.
        reserved = [torch.empty_like(weight) for weight in network.parameters() for _ in range(3)]
        reserved.append(blank.new_empty(2 * share, *blank.shape[1:]))
        network(blank.repeat(micro_batch.size, 1, 1, 1)).sum().backward()

    if micro_batch.may_shrink:
        micro_batch.fitting(try_size)
    # Towers have weights that their embedding does not depend on, such as a mask token.
    return DistributedDataParallel(network, forward_sync_buffers=False, find_unused_parameters=True)


def _validator(
    context: Context,
    encoder: ImageEncoder,
    pictures: Pictures,
    labels: Tensor,
    logits_of: Callable[[Tensor], Tensor],
) -> Validate:
    """Each worker decodes its part of the sample once."""
    sample = range(0, len(labels), math.ceil(len(labels) / MOST_IMAGES))
    mine = sample[context.rank :: context.world_size]
    batches = [[mine[at] for at in some] for some in in_batches(len(mine), 64)]
    ready = list(prefetched(lambda row: encoder.preprocess(pictures[row]), batches, context.device))

    def validate() -> dict[str, Tensor]:
        sums = torch.zeros(2, device=context.device)
        for rows, pixels in zip(batches, ready, strict=True):
            logits, truth = logits_of(upload(pixels, context.device)), labels[rows].to(context.device)
            right = (logits.argmax(1) == truth).float().sum()
            sums += torch.stack([F.cross_entropy(logits, truth, reduction="sum"), 100 * right])
        loss, accuracy = sum_over_workers(context, sums) / len(sample)
        return {"loss": loss, "accuracy": accuracy}

    return validate


FINETUNE = Stage("finetune", 1, _finetune, heavy=True, costly=True)
