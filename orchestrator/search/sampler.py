"""Proposes trials with Optuna, from their records, and judges their rungs."""

import math
import warnings
from collections.abc import Iterable, Iterator
from itertools import cycle, islice, product
from statistics import median

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from orchestrator.search.history import History
from orchestrator.search.pace import FIRST_PROJECTORS, RANDOM_TRIALS, Pace
from orchestrator.search.projectors import Projectors
from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Dimension, Params
from orchestrator.storage.records import HeadStart, Scalar, TrialRecord

TRIALS_BEFORE_PRUNING = 4
GUIDED_TRIES, RANDOM_TRIES = 3, 50
TIE_BREAK = 1e-6
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "running": TrialState.RUNNING}

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Sampler:
    """A proposal depends only on the seed, the trial's number and the records, so a restart changes nothing."""

    def __init__(self, spec: Spec, records: Iterable[TrialRecord], start: HeadStart | None = None) -> None:
        self._spec, self._space = spec, spec.space
        self._distributions = {
            key: distribution_of(dimension) for key, dimension in self._space.dimensions.items()
        }
        self._history = History()
        self._records: dict[int, TrialRecord] = {}
        self._projectors = Projectors(spec)
        start = start or HeadStart()
        self._firsts = [*start.firsts, *(own for own in spec.starts if own not in start.firsts)]
        self._tried = {frozenset(first.items()) for first in self._firsts}
        for earlier in start.trials:
            self._history.add_result(self._frozen(earlier))
        for record in records:
            self.note(record)

    def note(self, record: TrialRecord) -> None:
        """Called as a trial starts, at each of its rungs, and once as it ends."""
        self._records[record.number] = record
        self._tried.add(frozenset(record.params.items()))
        self._projectors.note(record)
        if not record.finished:
            self._history.begin(record.number, self._frozen(record))
            return
        self._history.end(record.number)
        if record.state != "failed" and record.objective is not None:
            self._history.add_result(self._frozen(record))

    def awaits_results(self, pace: Pace, left: int) -> bool:
        """Whether the next of the `left` trials is better begun after a running one has ended."""
        projectors = self._projectors
        if not projectors.training or not self._spec.search.samples_some_key:
            return False
        are_kept_for_heads = left - pace.further_heads * projectors.training_to_share < 1 - 1e-9
        blind = self._history.results < RANDOM_TRIALS <= projectors.training
        is_full = (projectors.started if blind else projectors.training) >= pace.wave
        return (are_kept_for_heads or is_full) and not self._shared_projector(pace, {})

    def propose(self, number: int, pace: Pace) -> Params | None:
        """A point that no trial has had, or None where there is none left."""
        if number < len(self._firsts):
            return self._firsts[number]
        untried = (
            proposal
            for proposal in self._candidates(number, pace)
            if frozenset(proposal.items()) not in self._tried
        )
        return next(untried, None)

    def should_prune(self, record: TrialRecord) -> bool:
        """Running trials count as well as complete ones, or on a cluster there would be none to compare with."""
        epoch = max(record.rungs)
        others = [
            other.rungs[epoch]
            for other in self._records.values()
            if other.state in ("complete", "running")
            and epoch in other.rungs
            and other.number != record.number
        ]
        enough = record.number != 0 and len(others) >= TRIALS_BEFORE_PRUNING
        return enough and max(record.rungs.values()) < median(others)

    def _shared_projector(self, pace: Pace, cell: Params) -> Params:
        owed = self._projectors.heads_owed(pace.further_heads)
        due = owed > 0 and self._projectors.started >= FIRST_PROJECTORS
        return self._projectors.most_deserving(cell) if due else {}

    def _candidates(self, number: int, pace: Pace) -> Iterator[Params]:
        grids = {key: dimension.grid for key, dimension in self._space.dimensions.items() if dimension.grid}
        if self._spec.search.samples_some_key:
            # A cell to which no range applies is soon used up, and then passes its turn to the next.
            turns = 1 if self._space.finite else math.prod(map(len, grids.values()))
            for values in islice(cycle(product(*grids.values())), number - 1, number - 1 + turns):
                cell = dict(zip(grids, values, strict=True))
                for fixed in (self._shared_projector(pace, cell) | cell, cell):
                    yield from self._samples(fixed, number)
        if self._space.finite:
            yield from self._space.cells()

    def _samples(self, fixed: Params, number: int) -> Iterator[Params]:
        for attempt in range(GUIDED_TRIES + RANDOM_TRIES):
            seed = int(np.random.SeedSequence([self._spec.seed, number, attempt]).generate_state(1)[0])
            guided = self._spec.search.sampler == "tpe" and attempt < GUIDED_TRIES
            yield (params := self._sample(fixed, seed, guided))
            if params.keys() <= fixed.keys():
                return

    def _sample(self, fixed: Params, seed: int, guided: bool) -> Params:
        sampler = (
            optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, group=True
            )
            if guided
            else optuna.samplers.RandomSampler(seed)
        )
        # TPE must not weigh its candidates by keys whose values are given.
        trial = self._history.ask(optuna.samplers.PartialFixedSampler(fixed, sampler))

        def draw(key: str) -> Scalar:
            dimension = self._space.dimensions[key]
            if key in fixed:
                return fixed[key]
            if bounds := dimension.uniform or dimension.loguniform:
                return trial.suggest_float(key, *bounds, log=dimension.loguniform is not None)
            if dimension.randint:
                return trial.suggest_int(key, dimension.randint[0], dimension.randint[1] - 1)
            return trial.suggest_categorical(key, dimension.values or ())

        return self._space.point(draw)

    def _frozen(self, record: TrialRecord) -> FrozenTrial:
        # The spec's own values may lie outside the space.
        params = {
            key: value for key, value in record.params.items() if self._space.dimensions[key].holds(value)
        }
        value = (record.objective or 0) - TIE_BREAK * min(record.loss or 0, 100)
        return create_trial(
            state=STATES[record.state],
            value=value if record.finished else None,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            intermediate_values=record.rungs,
        )


def distribution_of(dimension: Dimension) -> BaseDistribution:
    if bounds := dimension.uniform or dimension.loguniform:
        return FloatDistribution(*bounds, log=dimension.loguniform is not None)
    if dimension.randint:
        return IntDistribution(dimension.randint[0], dimension.randint[1] - 1)
    return CategoricalDistribution(dimension.values or ())
