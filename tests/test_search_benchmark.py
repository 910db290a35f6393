from types import SimpleNamespace

import pandas as pd
import pytest

from benchmarks.replay.clock import replay
from benchmarks.replay.measure import SPACE, TABLE
from benchmarks.replay.searchers import Ours, Stock
from orchestrator.spec.reading import read_spec

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

CUB = read_spec(SPACE)[0]
# An epoch and a head take a second each.
TRIALS = SimpleNamespace(
    epochs=[27, 60],
    head_seconds=1,
    projector_seconds=lambda params, epoch: epoch,
    objective=lambda params, epoch: -params["head.lr"],
)


def test_the_table_is_of_the_space_that_cub_searches():
    table = pd.read_csv(TABLE)
    assert table["epoch"].max() == CUB.projector.epochs
    for key, dimension in CUB.space.dimensions.items():
        if dimension.values:
            assert set(table[key]) == set(dimension.values)
        else:
            ends = dimension.uniform or dimension.loguniform
            assert (table[key].min(), table[key].max()) == pytest.approx(ends, rel=0.15)


def test_ours_pays_for_a_projector_once():
    ended = replay(Ours(CUB.with_values({"search.trials": 4}), 1, [27]), TRIALS, slots=1)
    assert [one.at for one in ended] == [61, 122, 183, 184]


def test_stock_tune_fills_its_slots_until_the_time_is_up_and_asha_stops_trials():
    ended = replay(Stock.tpe(CUB, [27]), TRIALS, slots=4, until=62)
    assert {(one.at, one.fully_trained) for one in ended} == {(28, False), (56, False), (62, True)}
    assert len(replay(Stock.random(CUB), TRIALS, slots=4, until=122)) == 8
