"""The layer of VL-LTR's language-guided head."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

CLASSES_AT_ONCE = 1024


def guided_logits(
    x: Tensor,
    sentences: Tensor,
    query: Tensor,
    log_temperature: Tensor,
    hidden_weight: Tensor,
    hidden_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
) -> tuple[Tensor, Tensor]:
    """[B, D] -> two [B, C]: from the image alone, and from its cosine with each class's attended sentences.

    `sentences` is [C, M, D], of unit length, with zeros where a class has fewer than M.
    """
    normed = F.layer_norm(x, x.shape[-1:])
    by_image = F.linear(F.relu(F.linear(normed, hidden_weight, hidden_bias)), weight, bias)
    # Only the product of the query's and the key's matrices matters, so `query` is that product.
    queries, cosines = F.linear(normed, query), []
    for some in sentences.split(CLASSES_AT_ONCE):
        absent = some.abs().sum(-1) == 0
        attention = (some @ queries.T).masked_fill(absent[..., None], -1e4).softmax(1)
        # The attended sentence itself would be [B, C, D]. Its product with x, and its length, need only [C, M, B].
        lengths = ((some @ some.mT @ attention) * attention).sum(1).clamp(min=1e-12).sqrt()
        cosines.append((attention * (some @ x.T)).sum(1) / lengths)
    return by_image, torch.cat(cosines).T / log_temperature.exp()


def guided(x: Tensor, image_share: float = 0.5, **tensors: Tensor) -> Tensor:
    """The logarithm of the two probabilities' weighted sum. The weights add up to 2."""
    pairs = zip(guided_logits(x, **tensors), (image_share, 1 - image_share), strict=True)
    return torch.stack([logits.log_softmax(1) + math.log(2 * share) for logits, share in pairs]).logsumexp(0)
