"""Weighted ridge regression on fixed features, for many targets in turn."""

import torch
from torch import Tensor


class Ridge:
    def __init__(self, features: Tensor, penalties: Tensor) -> None:
        """`features` is [N, D]. A row counts in inverse proportion to its penalty, which is [N]."""
        self._features, (rows, width) = features, features.shape
        if rows <= width:
            self._solver: Tensor = torch.linalg.solve(features @ features.T + penalties.diag(), features).T
        else:
            weighted = features.T / penalties
            self._solver = torch.linalg.inv(weighted @ features + torch.eye(width)) @ weighted
        self._leverage = torch.einsum("nd,dn->n", features, self._solver)[:, None]

    def weights(self, targets: Tensor) -> Tensor:
        """[N, C] -> [D, C]"""
        return self._solver @ targets

    def left_out(self, targets: Tensor) -> Tensor:
        """[N, C] what a fit to all the other rows gives for each row."""
        fitted = self._features @ self.weights(targets)
        return (fitted - self._leverage * targets) / (1 - self._leverage).clamp(min=1e-4)
