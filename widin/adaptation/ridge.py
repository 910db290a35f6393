"""Weighted ridge regression on fixed features, for many targets in turn."""

import torch
from torch import Tensor

from widin.training.closed_form import solve


class Ridge:
    def __init__(self, features: Tensor, penalties: Tensor) -> None:
        """`features` is [N, D]. A row counts in inverse proportion to its penalty, which is [N]."""
        self._features, weighted = features, features / penalties[:, None]
        self._solver = solve(features / penalties[:, None].sqrt(), 1, weighted.T)
        self._leverage = torch.einsum("nd,dn->n", features, self._solver)[:, None]

    def weights(self, targets: Tensor) -> Tensor:
        """[N, C] -> [D, C]"""
        return self._solver @ targets

    def left_out(self, targets: Tensor) -> Tensor:
        """[N, C] what a fit to all the other rows gives for each row."""
        fitted = self._features @ self.weights(targets)
        return (fitted - self._leverage * targets) / (1 - self._leverage).clamp(min=1e-4)
