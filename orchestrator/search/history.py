"""The trials that TPE learns from. They are bounded, so that a proposal costs no more late in a search."""

from bisect import insort
from collections import deque
from collections.abc import Container
from itertools import count
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

BEST, LATEST = 25, 250
"""TPE calls at most 25 trials good, and gives the others less weight the older they are."""


class History:
    def __init__(self) -> None:
        self._order = count(1)
        self._running: dict[int, FrozenTrial] = {}
        self._latest: deque[FrozenTrial] = deque(maxlen=LATEST)
        self._best: list[FrozenTrial] = []
        self.results = 0

    def begin(self, number: int, trial: FrozenTrial) -> None:
        """TPE counts running trials among the bad ones, so trials that run together spread out."""
        if number not in self._running:
            trial.number, self._running[number] = next(self._order), trial

    def end(self, number: int) -> None:
        self._running.pop(number, None)

    def add_result(self, trial: FrozenTrial) -> None:
        trial.number = next(self._order)
        self.results += 1
        self._latest.append(trial)
        if trial.state == TrialState.COMPLETE:
            insort(self._best, trial, key=lambda best: -(best.value or 0))
            del self._best[BEST:]

    def ask(self, sampler: BaseSampler) -> optuna.Trial:
        """A trial to draw values from. It leaves no trace: the real one enters from its record."""
        known = {trial.number: trial for trial in (*self._best, *self._latest, *self._running.values())}
        storage = _Showing([known[number] for number in sorted(known)])
        return optuna.create_study(storage=storage, sampler=sampler, direction="maximize").ask()


class _Showing(optuna.storages.InMemoryStorage):
    """Adding the trials to a study would copy each."""

    def __init__(self, shown: list[FrozenTrial]) -> None:
        super().__init__()
        self._shown = shown

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[Any] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._shown if states is None or trial.state in states]
