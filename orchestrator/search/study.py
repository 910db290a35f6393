"""The Optuna study, rebuilt from trial records. It proposes trials and judges their rungs."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle, islice, product

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Dimension, Params
from orchestrator.storage.records import Scalar, TrialRecord
from widin.core.settings import is_within

RANDOM_TRIALS = 8
"""TPE starts after this many."""
TRIALS_BEFORE_PRUNING = 4
GUIDED_TRIES, RANDOM_TRIES = 3, 50
TIE_BREAK = 1e-6
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "running": TrialState.RUNNING}

Identity = frozenset[tuple[str, Scalar]]

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Study:
    """A proposal depends only on the seed, the trial's number and the records, so a restart changes nothing."""

    def __init__(self, spec: Spec, records: Iterable[TrialRecord]) -> None:
        self._spec, self._space = spec, spec.space
        self._distributions = {key: _distribution(one) for key, one in self._space.dimensions.items()}
        self._study = optuna.create_study(direction="maximize")
        self._records: dict[int, TrialRecord] = {}
        self._costly: dict[int, Identity] = {}
        for record in records:
            self.note(record)

    def note(self, record: TrialRecord) -> None:
        """Called as a trial starts, and once as it ends."""
        self._records[record.number] = record
        if self._spec.search.heads_per_projector > 1:
            self._costly[record.number] = frozenset(self._costly_part(record.params).items())
        if record.state in ("complete", "pruned") and record.objective is not None:
            self._study.add_trial(self._frozen(record))

    def propose(self, number: int) -> Params | None:
        """A point that no trial has had, or None where there is none left."""
        if number == 0:
            return self._space.own_point()
        tried = {frozenset(record.params.items()) for record in self._records.values()}
        tried.add(frozenset(self._space.own_point().items()))
        return next((one for one in self._candidates(number) if frozenset(one.items()) not in tried), None)

    def should_prune(self, record: TrialRecord) -> bool:
        pruner = optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING)
        return record.number != 0 and pruner.prune(self._study, self._frozen(record))

    def _candidates(self, number: int) -> Iterator[Params]:
        search = self._spec.search
        grids = {key: one.grid for key, one in self._space.dimensions.items() if one.grid}
        if search.sampler != "grid" and len(grids) < len(self._space.dimensions):
            # A cell to which no range applies is soon used up, and then passes its turn to the next.
            turns = 1 if self._space.finite else math.prod(map(len, grids.values()))
            for values in islice(cycle(product(*grids.values())), number - 1, number - 1 + turns):
                cell = dict(zip(grids, values, strict=True))
                for fixed in (self._shared_projector() | cell, cell):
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
        self._study.sampler = (
            optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, group=True
            )
            if guided
            else optuna.samplers.RandomSampler(seed)
        )
        trial = self._study.ask()

        def draw(key: str) -> Scalar:
            one = self._space.dimensions[key]
            if key in fixed:
                return fixed[key]
            if bounds := one.uniform or one.loguniform:
                return trial.suggest_float(key, *bounds, log=one.loguniform is not None)
            if one.randint:
                return trial.suggest_int(key, one.randint[0], one.randint[1] - 1)
            return trial.suggest_categorical(key, one.values or ())

        params = self._space.point(draw)
        # Samplers ignore failed trials. The real one enters the study from its record.
        self._study.tell(trial, state=TrialState.FAIL)
        return params

    def _shared_projector(self) -> Params:
        """The costly keys of a finished trial that has had too few heads, or nothing."""
        uses = Counter(self._costly.values())
        # Newest first, so that one whose cheap values have run out does not hold up the rest.
        for number, costly in sorted(self._costly.items(), reverse=True):
            record = self._records[number]
            has_cheap_keys = 0 < len(costly) < len(record.params)
            if (
                record.state == "complete"
                and has_cheap_keys
                and all(_holds(self._space.dimensions[key], value) for key, value in costly)
                and uses[costly] < self._spec.search.heads_per_projector
            ):
                return dict(costly)
        return {}

    def _costly_part(self, params: Params) -> Params:
        try:
            steps = self._spec.recipe.with_values(params).steps()
        except ValueError:
            return {}
        last = max((at for at, step in enumerate(steps) if step.costly), default=-1)
        keys = [key for step in steps[: last + 1] for key in step.keys]
        return {key: value for key, value in params.items() if is_within(key, keys)}

    def _frozen(self, record: TrialRecord) -> FrozenTrial:
        # The spec's own values may lie outside the space.
        params = {
            key: value for key, value in record.params.items() if _holds(self._space.dimensions[key], value)
        }
        value = (record.objective or 0) - TIE_BREAK * min(record.loss or 0, 100)
        return create_trial(
            state=STATES[record.state],
            value=value if record.finished else None,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            intermediate_values=record.rungs,
        )


def _distribution(dimension: Dimension) -> BaseDistribution:
    if bounds := dimension.uniform or dimension.loguniform:
        return FloatDistribution(*bounds, log=dimension.loguniform is not None)
    if dimension.randint:
        return IntDistribution(dimension.randint[0], dimension.randint[1] - 1)
    return CategoricalDistribution(dimension.values or ())


def _holds(dimension: Dimension, value: Scalar) -> bool:
    if bounds := dimension.uniform or dimension.loguniform:
        return isinstance(value, int | float) and bounds[0] <= value <= bounds[1]
    return value in (dimension.values or ())
