"""Trains the image tower itself: against class prompts (Table 2), or by cross-entropy for the baseline."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from widin.core.pictures import Pictures
from widin.core.stage import Context, Stage, Tensors, prefixed
from widin.encoders import load_image
from widin.encoders.prefetch import upload
from widin.model.layers import Layer, unit
from widin.model.towers import Tower
from widin.recipe.training import AlignSettings
from widin.restyle.crops import random_crop
from widin.training.alignment import gathered_gradient, new_projection
from widin.training.loop import Batch, adamw, autocast, train, trainable
from widin.training.losses import clip_contrastive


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
) -> Tensors:
    """Gives `tower/*` and `projection/*`. With no anchors, the projection is a plain classifier.

    `batch_norm_layout` is there to enter the key: BatchNorm in training sees one micro-batch of one worker.
    Dropout stays off, so that nothing else depends on how a batch is cut.
    """
    encoder = load_image(tower.ref).to(context.device).requires_grad_()
    norms = [module for module in encoder.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train(settings.batch_norm == "train")
    statistics = [buffer for norm in norms for buffer in norm.buffers()]
    labels = labels.to(context.device)
    anchors = None if anchors is None else anchors.to(context.device)
    outputs = classes if anchors is None else anchors.shape[1]
    initial = new_projection(encoder.dim, outputs, joint and anchors is not None, seed)
    projection = Layer("linear", trainable(initial, context.device))
    mixed_precision = autocast(context, tower.precision)

    def decode(row: int, draw: int) -> Tensor:
        return encoder.preprocess(
            random_crop(pictures[row], np.random.default_rng(draw)) if settings.augment else pictures[row]
        )

    def forward(pixels: Tensor) -> Tensor:
        with mixed_precision():
            features = encoder(upload(pixels, context.device)).float()
        return projection(features if anchors is None else unit(features))

    def loss_of(rows: Tensor) -> Callable[[Tensor], Tensor]:
        if anchors is None:
            return lambda logits: F.cross_entropy(logits, labels[rows], reduction="none")
        return lambda images: clip_contrastive(unit(images), anchors[labels[rows]], settings.temperature)

    def step(batch: Batch) -> Mapping[str, Tensor]:
        assert batch.pixels is not None
        size = settings.micro_batch or len(batch.rows)
        chunks = list(batch.pixels.split(size)) if len(batch.pixels) else []
        if len(chunks) == 1:
            mine = forward(chunks[0])
            loss, gradient = gathered_gradient(context, batch, mine, loss_of(batch.rows))
            mine.backward(gradient)
            return {"loss": loss}
        # Cached gradients: a first pass without activations, then each micro-batch again with them.
        with torch.no_grad():
            before = [buffer.clone() for buffer in statistics]
            mine = torch.cat([torch.empty(0, outputs, device=context.device), *map(forward, chunks)])
            for buffer, value in zip(statistics, before, strict=True):
                buffer.copy_(value)
        loss, gradient = gathered_gradient(context, batch, mine, loss_of(batch.rows))
        for number, chunk in enumerate(chunks):
            forward(chunk).backward(gradient[number * size : (number + 1) * size])
        return {"loss": loss}

    weights = prefixed("tower", encoder.state_dict(keep_vars=True)) | prefixed(
        "projection", projection.tensors
    )
    loop = settings.loop(len(labels))
    optimizer = adamw({name: tensor for name, tensor in weights.items() if tensor.requires_grad}, loop)
    return train(
        context,
        step,
        weights=weights,
        optimizers=[optimizer],
        size=len(labels),
        settings=loop,
        seed=seed,
        decode=decode,
    )


FINETUNE = Stage("finetune", 1, _finetune, heavy=True, costly=True)
