"""What any trial of cub.yaml's space would score and cost, interpolated between the trials of trials.csv."""

import math
import warnings
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GroupKFold, cross_val_predict

from orchestrator.spec.space import Dimension, Params

PROMPTS = "prompts.use"


class Surrogate:
    """One Gaussian process for each measured epoch. The objective is the negative validation loss."""

    def __init__(self, table: pd.DataFrame, space: Mapping[str, Dimension]) -> None:
        self._space, self._table = space, table
        self.epochs: list[int] = sorted(table["epoch"].unique().tolist())
        self._models = {epoch: self._fitted(rows) for epoch, rows in table.groupby("epoch")}
        # A projector's first head paid for its training too. The later ones found it stored.
        self.head_seconds = float(table[table["head"] > 0]["seconds"].mean())
        first = table[table["head"] == 0].groupby([PROMPTS, "epoch"])["seconds"].mean()
        self._projector_seconds = (first - self.head_seconds).groupby(PROMPTS).cumsum().to_dict()

    def objective(self, params: Params, epoch: int) -> float:
        return self._at(self._position(params), epoch)

    def projector_seconds(self, params: Params, epoch: int) -> float:
        """From its start to the end of this epoch."""
        return self._projector_seconds[params[PROMPTS], epoch] if epoch else 0.0

    @cached_property
    def best(self) -> float:
        """The highest objective of a fully trained trial, climbed to from each of the best measured ones."""
        last = self.epochs[-1]
        starts = self._positions(self._table[self._table["epoch"] == last].nsmallest(20, "loss"))
        ranges = [not one.values for one in self._space.values() for _ in one.values or [None]]
        climbs = (
            minimize(
                lambda position: -self._at(position, last),
                start,
                bounds=[(0, 1) if free else (at, at) for at, free in zip(start, ranges, strict=True)],
            )
            for start in starts
        )
        return float(max(-one.fun for one in climbs))

    def explained(self) -> float:
        """The share of the variance in fully trained trials that it predicts for projectors that it has not seen."""
        rows = self._table[self._table["epoch"] == self.epochs[-1]]
        model = GaussianProcessRegressor(
            self._models[self.epochs[-1]].kernel_, optimizer=None, normalize_y=True
        )
        predicted = cross_val_predict(
            model, self._positions(rows), -rows["loss"], groups=rows["projector"], cv=GroupKFold(8)
        )
        return float(1 - np.mean((predicted + rows["loss"]) ** 2) / np.var(rows["loss"]))

    def _at(self, position: np.ndarray, epoch: int) -> float:
        return float(self._models[epoch].predict(position[None])[0])

    def _fitted(self, rows: pd.DataFrame) -> GaussianProcessRegressor:
        positions = self._positions(rows)
        shape = Matern(np.ones(positions.shape[1]), (0.1, 100), nu=2.5)
        model = GaussianProcessRegressor(ConstantKernel() * shape + WhiteKernel(0.01), normalize_y=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(positions, -rows["loss"])

    def _positions(self, rows: pd.DataFrame) -> np.ndarray:
        return np.stack([self._position(row) for row in rows.to_dict("records")])

    def _position(self, params: Params) -> np.ndarray:
        """In the unit cube, with one axis for each listed value."""
        axes: list[float] = []
        for key, one in self._space.items():
            if one.values:
                axes += [params[key] == value for value in one.values]
            else:
                scale = math.log if one.loguniform else float
                low, high = map(scale, one.uniform or one.loguniform or ())
                axes.append((scale(float(params[key] or 0)) - low) / (high - low))
        return np.array(axes, dtype=float)
