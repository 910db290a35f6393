"""How much each searched parameter mattered."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from orchestrator.storage.results import TrialSummary

FEWEST_TRIALS = 6


def is_numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def scored(trials: Sequence[TrialSummary]) -> list[tuple[TrialSummary, float]]:
    return [(t, t.objective) for t in trials if t.state == "complete" and t.objective is not None]


def importances(trials: Sequence[TrialSummary]) -> dict[str, float]:
    """The share of the objective's variance that each parameter explains alone, largest first.

    This is epsilon squared of a one-way analysis of variance, which takes off what chance would explain.
    A conditional parameter is judged on the trials that it applies to.
    """
    complete = scored(trials)
    objectives = np.array([objective for _, objective in complete])
    if len(complete) < FEWEST_TRIALS or np.ptp(objectives) == 0:
        return {}
    total = len(objectives) * objectives.var()
    shares = {}
    for name in sorted({name for trial, _ in complete for name in trial.params}):
        applies = [name in trial.params for trial, _ in complete]
        values = [trial.params[name] for trial, _ in complete if name in trial.params]
        groups = defaultdict(list)
        for level, objective in zip(_levels(values), objectives[applies], strict=True):
            groups[level].append(objective)
        if 1 < len(groups) < len(values):
            within = sum(len(group) * np.var(group) for group in groups.values())
            between = len(values) * objectives[applies].var() - within
            by_chance = (len(groups) - 1) * within / (len(values) - len(groups))
            shares[name] = max(0.0, float((between - by_chance) / total))
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _levels(values: list[Any]) -> Sequence[Hashable]:
    """Choices as they are, and numbers in bins that hold equally many trials."""
    bins = int(np.clip(np.sqrt(len(values)), 2, 10))
    if not is_numeric(values) or len(set(values)) <= max(bins, len(values) // 10):
        return [repr(value) for value in values]
    edges = np.quantile(values, np.arange(1, bins) / bins)
    return list(np.searchsorted(edges, values))
