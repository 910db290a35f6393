"""The losses, each for one row at a time, so that workers can split a batch unevenly. Inputs have unit length."""

import torch
from torch import Tensor
from torch.nn import functional as F


def instance_alignment(worded: Tensor, images: Tensor, own: Tensor, temperature: float) -> Tensor:
    """InfoNCE (Eq. 4) of worded [b, D] against the whole batch's images [B, D]; own [b] is each row's image."""
    return F.cross_entropy(worded @ images.T / temperature, own, reduction="none")


def supervised_alignment(worded: Tensor, images: Tensor, same_class: Tensor, temperature: float) -> Tensor:
    """As above, with every image of the row's class a positive: same_class is [b, B]."""
    log_probabilities = (worded @ images.T / temperature).log_softmax(1)
    return -(log_probabilities * same_class).sum(1) / same_class.sum(1)


def clip_contrastive(images: Tensor, texts: Tensor, temperature: float) -> Tensor:
    """CLIP's symmetric loss for pairs [B, D] and [B, D]."""
    logits = images @ texts.T / temperature
    return -(logits.log_softmax(1).diagonal() + logits.log_softmax(0).diagonal()) / 2


def squared_error(predicted: Tensor, target: Tensor) -> Tensor:
    return (predicted - target).square().mean(-1)


def direction(predicted: Tensor, target: Tensor) -> Tensor:
    """LADS's loss, which ignores lengths."""
    return 1 - F.cosine_similarity(predicted, target, dim=-1)


def class_margins(labels: Tensor, classes: int, strength: float) -> Tensor:
    """Logit adjustment (Menon et al. 2020): added to the logits in training only. [classes]."""
    counts = torch.bincount(labels, minlength=classes).clamp(min=1)
    return strength * (counts / counts.sum()).log()
