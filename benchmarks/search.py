"""cub.yaml's search against stock Tune and random search, at equal elapsed time, over real trials."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from benchmarks.replay.clock import Ended, replay
from benchmarks.replay.measure import SPACE, TABLE
from benchmarks.replay.searchers import Ours, Stock
from benchmarks.replay.surrogate import Surrogate
from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec

SLOTS = (1, 4, 16, 32)
SEEDS = range(40)
"""Our settings and ASHA's were chosen on seeds from 1000 up."""
ASHA_RUNGS = [27]
"""Earlier epochs say nothing of a trial's end: from epoch 9, ASHA's regret is two to four times as high."""


def run() -> dict[str, Any]:
    spec, table = read_spec(SPACE)[0], pd.read_csv(TABLE)
    surrogate = Surrogate(table, spec.space.dimensions)
    searches = pd.DataFrame(
        _searches(spec.model_copy(update={"seed": seed}), surrogate, slots)
        for slots in SLOTS
        for seed in SEEDS
    )
    by_slots = {slots: _figures(some) for slots, some in searches.groupby("slots")}
    by_epoch = table.pivot_table(index=["projector", "head"], columns="epoch", values="loss")
    return {
        "ratio": min(one["ratio"] for one in by_slots.values()),
        "ratio_without_asha": min(one["ratio_without_asha"] for one in by_slots.values()),
        "seeds": len(SEEDS),
        "slots": by_slots,
        "variance_explained": surrogate.explained(),
        "rank_correlation_with_the_last_epoch": by_epoch.corr("spearman").iloc[-1].round(2).to_dict(),
    }


def _searches(spec: Spec, surrogate: Surrogate, slots: int) -> dict[str, float]:
    """Ours runs the spec's trials. Each other search runs as many as end in the time that ours took."""

    def regret(trials: list[Ended]) -> float:
        return surrogate.best - max(one.objective for one in trials if one.fully_trained)

    ours = replay(Ours(spec, slots, surrogate.epochs[:-1]), surrogate, slots)
    seconds = ours[-1].at
    others = {
        "stock": Stock.tpe(spec, ASHA_RUNGS),
        "stock_without_asha": Stock.tpe(spec, []),
        "random": Stock.random(spec),
    }
    ended = {"ours": ours} | {name: replay(one, surrogate, slots, seconds) for name, one in others.items()}
    return {
        "slots": slots,
        "seconds": seconds,
        **{f"{name}_regret": regret(trials) for name, trials in ended.items()},
        **{f"{name}_trials": len(trials) for name, trials in ended.items()},
    }


def _figures(searches: pd.DataFrame) -> dict[str, Any]:
    means = searches.drop(columns="slots").mean().to_dict()
    interval = bootstrap(
        (searches["stock_regret"], searches["ours_regret"]),
        lambda stock, ours, axis: np.mean(stock, axis) / np.mean(ours, axis),
        paired=True,
        rng=0,
    ).confidence_interval
    return {
        "ratio": means["stock_regret"] / means["ours_regret"],
        "ratio_95_percent_interval": [round(float(end), 2) for end in interval],
        "ratio_without_asha": means["stock_without_asha_regret"] / means["ours_regret"],
        **{name: float(f"{mean:.3g}") for name, mean in means.items()},
    }
