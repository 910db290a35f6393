"""Whether a difference in accuracy is beyond the noise: a paired bootstrap over test images and seeds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

DRAWS, PRECISION_DRAWS = 2000, 400
_CELLS_AT_ONCE = 2_000_000


def difference_interval(
    predictions: pa.Table, first: str, second: str, domains: Sequence[str], by_class: bool = False
) -> tuple[float, float] | None:
    """The 95% interval, in points, of `first` minus `second` in mean accuracy over the domains.

    Both methods get the same resampled images, and the same resampled seeds if they have equally many.
    With `by_class` the accuracy is balanced, and images are resampled within their class.
    None where they were not scored on the same images.
    """
    random = np.random.default_rng(0)
    if "present" in predictions.column_names:
        return _precision_interval(predictions, first, second, domains, random)
    accuracies = []
    seed_counts = set()
    for domain in domains:
        positions, labels, ours = _correct(predictions, first, domain)
        other_positions, _, theirs = _correct(predictions, second, domain)
        if not len(positions) or not np.array_equal(positions, other_positions):
            return None
        seed_counts.add((ours.shape[1], theirs.shape[1]))
        both = np.hstack([ours, theirs])
        strata = [both[labels == label] for label in np.unique(labels)] if by_class else [both]
        accuracies.append(np.mean([_resample_images(stratum, random) for stratum in strata], axis=0))
    if len(seed_counts) != 1:
        return None
    ((first_seeds, second_seeds),) = seed_counts
    weights = _resample_seeds(first_seeds, random)
    other_weights = weights if first_seeds == second_seeds else _resample_seeds(second_seeds, random)
    differences = (np.mean(accuracies, axis=0) * np.hstack([weights, -other_weights])).sum(axis=1)
    low, high = np.percentile(100 * differences, [2.5, 97.5]).round(9) + 0.0
    return float(low), float(high)


def _precision_interval(
    predictions: pa.Table, first: str, second: str, domains: Sequence[str], random: np.random.Generator
) -> tuple[float, float] | None:
    """The same for mean average precision. It is no mean over images, so each draw computes it anew."""
    import torch

    from widin.model.kinds.several_classes import average_precisions

    def runs(method: str, domain: str) -> list[list[torch.Tensor]]:
        rows = predictions.filter((pc.field("method") == method) & (pc.field("domain") == domain))
        each = (rows.filter(pc.field("seed") == seed) for seed in sorted(rows["seed"].unique().to_pylist()))
        return [
            [
                torch.tensor(pc.list_flatten(rows[name]).to_numpy()).view(len(rows), -1)
                for name in ("logits", "present")
            ]
            for rows in each
        ]

    differences = []
    for domain in domains:
        ours, theirs = runs(first, domain), runs(second, domain)
        if not ours or len(ours) != len(theirs) or len(ours[0][0]) != len(theirs[0][0]):
            return None
        images = len(ours[0][0])
        weights = torch.from_numpy(
            random.multinomial(images, np.full(images, 1 / images), size=PRECISION_DRAWS)
        )
        figures = [
            average_precisions(logits, present, weights).nanmean(1) for logits, present in (*ours, *theirs)
        ]
        differences.append(np.subtract(*np.split(np.stack(figures, 1), 2, axis=1)))
    by_seed = np.mean(differences, axis=0)
    drawn = (by_seed * _resample_seeds(by_seed.shape[1], random)[:PRECISION_DRAWS]).sum(1)
    low, high = np.nanpercentile(drawn, [2.5, 97.5]).round(9) + 0.0
    return float(low), float(high)


def _correct(
    predictions: pa.Table, method: str, domain: str
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]:
    """The images' positions [N] and labels [N], and whether each seed got each right [N, S]."""
    rows = predictions.filter((pc.field("method") == method) & (pc.field("domain") == domain))
    positions, first, image = np.unique(rows["position"].to_numpy(), return_index=True, return_inverse=True)
    seeds, seed = np.unique(rows["seed"].to_numpy(), return_inverse=True)
    correct = np.zeros((len(positions), len(seeds)), dtype=bool)
    correct[image, seed] = rows["label"].to_numpy() == rows["predicted"].to_numpy()
    return positions, rows["label"].to_numpy()[first], correct


def _resample_images(correct: NDArray[np.bool_], random: np.random.Generator) -> NDArray[np.float64]:
    """[N, S] -> accuracies [DRAWS, S]. Images with the same row are alike, so only their number is drawn."""
    patterns, counts = np.unique(correct, axis=0, return_counts=True)
    images = len(correct)
    step = max(1, _CELLS_AT_ONCE // len(patterns))
    blocks = [
        random.multinomial(images, counts / images, size=min(step, DRAWS - done)) @ patterns.astype(float)
        for done in range(0, DRAWS, step)
    ]
    return np.asarray(np.concatenate(blocks) / images)


def _resample_seeds(seeds: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Each seed's weight in each draw: [DRAWS, S]."""
    return random.multinomial(seeds, np.full(seeds, 1 / seeds), size=DRAWS) / seeds
