"""Chooses the images to label: some at random, to measure by, and the rest by CLUE (Prabhu et al. 2021)."""

import math
import warnings

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from widin.adaptation.pool import Pool
from widin.model.layers import unit
from widin.model.scoring import ROWS_AT_ONCE

ONE_RANDOM_IN = 3
MOST_CLUSTERED = 10_000
SPREAD = 2.0
"""Of the logits whose entropy is the doubt. A model's own scores may all be near 1."""


def choose(pool: Pool, logits: Tensor, seen: Tensor, count: int) -> tuple[list[int], list[int]]:
    """The positions picked at random, and those picked as helpful. `seen` [N] marks those not to ask for again."""
    left = (~seen).nonzero()[:, 0]
    if len(left) <= count:
        return left.tolist(), []
    spread = logits.std(1).mean().clamp(min=1e-9)

    def softened(rows: Tensor) -> Tensor:
        return (SPREAD * logits[rows] / spread).softmax(1)

    tops = (softened(rows).max(1) for rows in left.split(ROWS_AT_ONCE))
    places = torch.cat([2 * answer + score.double() for score, answer in tops])
    at_random = left[_spread_evenly(places, math.ceil(count / ONE_RANDOM_IN))]
    if len(at_random) == count:
        return at_random.tolist(), []
    others = left[~torch.isin(left, at_random)][:MOST_CLUSTERED]
    features, doubt = unit(pool.take(others).features()), torch.special.entr(softened(others)).sum(1)
    clusters = KMeans(count - len(at_random), n_init=3 if count <= 100 else 1, max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Images that embed alike leave clusters empty.
        # Softened scores leave some doubt everywhere. Squared, it draws the centres away from the easy images.
        clusters.fit(features.numpy(), sample_weight=doubt.square().numpy() + 1e-4)
    nearest: list[int] = []
    for distances in torch.cdist(torch.from_numpy(clusters.cluster_centers_), features):
        distances[nearest] = math.inf
        nearest.append(int(distances.argmin()))
    return at_random.tolist(), others[nearest].tolist()


def _spread_evenly(places: Tensor, count: int) -> Tensor:
    """Positions at even steps through the images, in order of `places`: their answer, and then its score.

    The walk starts at the first image, which is a random one. So every image has the same chance, and yet no class
    is left out or asked for again and again.
    """
    order = places.argsort(stable=True)
    steps = order.argmin() + torch.arange(count) * len(order) // count
    return order[steps % len(order)].sort().values
