"""The searches that are compared, each behind the three calls that Tune would make of it."""

import math
from types import SimpleNamespace
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search.optuna import OptunaSearch

from orchestrator.search.ledger import Ledger
from orchestrator.search.pace import RANDOM_TRIALS
from orchestrator.search.sampler import distribution_of
from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Params


class Ours:
    stores_stages = True

    def __init__(self, spec: Spec, slots: int, rungs: list[int]) -> None:
        self.ledger = Ledger(spec, spec.search.trials or 0, [], keep=lambda _: None, deadline=math.inf)
        self.ledger.slots = slots
        self.rungs = rungs if spec.search.prune else []

    def begin(self) -> tuple[int, Params] | None:
        record = self.ledger.begin()
        return (record.number, record.params) if record else None

    def stops(self, number: int, epoch: int, objective: float) -> bool:
        record = self.ledger.records[number]
        record.rungs[epoch] = objective
        return self.ledger.prunes(record)

    def end(self, number: int, epoch: int, objective: float) -> None:
        state = "pruned" if epoch in self.rungs else "complete"
        self.ledger.end(
            self.ledger.records[number].model_copy(update={"state": state, "objective": objective})
        )


class Stock:
    """Tune's own searcher and scheduler, with no limit on trials. The spec's own values go first, as in ours."""

    stores_stages = False

    def __init__(self, spec: Spec, sampler: optuna.samplers.BaseSampler, rungs: list[int]) -> None:
        space = {key: distribution_of(one) for key, one in spec.space.dimensions.items()}
        self._searcher: Any = OptunaSearch(space, "objective", "max", [spec.space.own_point()], sampler)
        self._scheduler: Any = (
            ASHAScheduler(
                "epoch", "objective", "max", spec.projector.epochs or 0, rungs[0], reduction_factor=3
            )
            if rungs
            else FIFOScheduler()
        )
        self.rungs = rungs
        self._trials: list[Any] = []

    @classmethod
    def tpe(cls, spec: Spec, rungs: list[int]) -> "Stock":
        """With the sampler's settings that ours has."""
        sampler = optuna.samplers.TPESampler(
            seed=spec.seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
        return cls(spec, sampler, rungs)

    @classmethod
    def random(cls, spec: Spec) -> "Stock":
        return cls(spec, optuna.samplers.RandomSampler(spec.seed), [])

    def begin(self) -> tuple[int, Params]:
        number = len(self._trials)
        self._trials.append(trial := SimpleNamespace(trial_id=str(number)))
        self._scheduler.on_trial_add(None, trial)
        return number, self._searcher.suggest(trial.trial_id)

    def stops(self, number: int, epoch: int, objective: float) -> bool:
        result = {"epoch": epoch, "training_iteration": epoch, "objective": objective}
        self._searcher.on_trial_result(str(number), result)
        return bool(self._scheduler.on_trial_result(None, self._trials[number], result) == FIFOScheduler.STOP)

    def end(self, number: int, epoch: int, objective: float) -> None:
        self._searcher.on_trial_complete(str(number), {"objective": objective})
