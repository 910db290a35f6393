"""Made-up embeddings of a new domain, with a linear model from the old one."""

import torch
from torch.nn.functional import normalize

from widin.adaptation.pool import UNLABELLED, Pool


class Shifted:
    """The new domain moves every image the same way, which favours some classes, and each class a little."""

    def __init__(self, classes=9, width=96, shift=1.6, noise=2.0, seed=0):
        self.random, self.noise = torch.Generator().manual_seed(seed), noise
        self.source = self._directions(classes, width)
        favoured = normalize(torch.randn(classes, generator=self.random), dim=0) @ self.source
        self.means = self.source + shift * favoured + 0.7 * self._directions(classes, width)
        self.shares = torch.full((classes,), 1 / classes)

    def _directions(self, count, width):
        return normalize(torch.randn(count, width, generator=self.random))

    def draw(self, images, shares=None):
        labels = (self.shares if shares is None else shares).multinomial(images, True, generator=self.random)
        x = normalize(self.means[labels] + self.noise * self._directions(images, self.means.shape[1]))
        return Pool([x], 10 * x @ self.source.T), labels


def unlabelled(pool):
    return torch.full((len(pool),), UNLABELLED)


def accuracy(logits, labels):
    return 100 * (logits.argmax(1) == labels).double().mean().item()
