"""How far an accuracy could move with other test images."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(accuracy: float, images: float) -> tuple[float, float]:
    """Wilson's 95% interval, in percent. Unlike a bootstrap's, it has a width when every answer is right."""
    share, pull = accuracy / 100, _Z**2 / images
    centre = share + pull / 2
    reach = math.sqrt(max(0, pull * share * (1 - share)) + pull**2 / 4)
    return max(0, 100 * (centre - reach) / (1 + pull)), min(100, 100 * (centre + reach) / (1 + pull))


def paired_interval(gained: int, lost: int, images: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval, in points, for the difference of two accuracies on the same images."""
    better, worse = (gained + 1) / (images + 2), (lost + 1) / (images + 2)
    reach = _Z * math.sqrt((better + worse - (better - worse) ** 2) / (images + 2))
    return max(-100, 100 * (better - worse - reach)), min(100, 100 * (better - worse + reach))


def images_worth(sizes: Sequence[float]) -> float:
    """The mean accuracy over sets of these sizes is as certain as the accuracy on one set of this size."""
    return len(sizes) ** 2 / sum(1 / size for size in sizes)
