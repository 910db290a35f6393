"""How much each searched parameter mattered."""

import warnings
from collections.abc import Sequence
from typing import Any

from orchestrator.storage.results import TrialSummary

FEWEST_TRIALS = 6


def is_numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def scored(trials: Sequence[TrialSummary]) -> list[tuple[TrialSummary, float]]:
    return [(t, t.objective) for t in trials if t.state == "complete" and t.objective is not None]


def importances(trials: Sequence[TrialSummary]) -> dict[str, float]:
    """Each parameter's share of what sets the best trials apart, largest first, by Optuna's PED-ANOVA."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    complete = scored(trials)
    if len(complete) < FEWEST_TRIALS or len({objective for _, objective in complete}) == 1:
        return {}
    ranks: dict[str, list[Any]] = {}
    distributions: dict[str, BaseDistribution] = {}
    for name in {name for trial, _ in complete for name in trial.params}:
        values = list(dict.fromkeys(trial.params[name] for trial, _ in complete if name in trial.params))
        # Numbers enter by their rank, which suits any scale.
        ranks[name] = sorted(values) if is_numeric(values) else values
        last = len(values) - 1
        distributions[name] = (
            FloatDistribution(0, last) if is_numeric(values) else CategoricalDistribution(range(last + 1))
        )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search = optuna.create_study(direction="maximize")
    for trial, objective in complete:
        params = {name: ranks[name].index(value) for name, value in trial.params.items()}
        own = {name: distributions[name] for name in params}
        search.add_trial(optuna.trial.create_trial(value=objective, params=params, distributions=own))
    with warnings.catch_warnings(action="ignore"):
        shares = optuna.importance.get_param_importances(
            search, evaluator=optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        )
    return {name: float(share) for name, share in shares.items() if len(ranks[name]) > 1}
