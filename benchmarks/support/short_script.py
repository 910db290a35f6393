"""What a good engineer writes for a new set in twenty lines, given SigLIP 2's and DINOv2's embeddings."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

PENALTY, DINO_WEIGHT = 0.3, 0.35
Embeddings = tuple[Tensor, Tensor]
"""Of the source [N, D] and of the target [M, D], at unit length."""


def predictions(siglip: Embeddings, dino: Embeddings, labels: Tensor, anchors: Tensor) -> Tensor:
    """[M] the target's classes."""
    classes = len(anchors)

    def ridge(source: Tensor, target: Tensor) -> Tensor:
        x, new = (normalize(rows - source.mean(0)) for rows in (source, target))
        gram = x.T @ x + PENALTY * torch.eye(x.shape[1])
        weight: Tensor = torch.linalg.solve(gram, x.T @ one_hot(labels, classes).float())
        return new @ weight / (x @ weight).std(1).mean()

    known, new = (rows @ anchors.T for rows in siglip)
    right = ((known - known.mean(0)).argmax(1) == labels).float().mean()
    trust = ((right - 1 / classes) / (1 - 1 / classes)).clamp(min=0)
    return (ridge(*siglip) + DINO_WEIGHT * ridge(*dino) + trust * new / known.std(1).mean()).argmax(1)
