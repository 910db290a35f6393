"""Runs a search on a number of slots, against a simulated clock."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from benchmarks.replay.surrogate import Surrogate
from orchestrator.spec.space import Params

CHEAP_KEY = "head.lr"


class Searcher(Protocol):
    rungs: list[int]
    """The epochs at which its trials are validated before their last."""
    stores_stages: bool
    """Whether a trial can use the projector of another."""

    def begin(self) -> tuple[int, Params] | None: ...

    def stops(self, number: int, epoch: int, objective: float) -> bool: ...

    def end(self, number: int, epoch: int, objective: float) -> None: ...


@dataclass(frozen=True)
class Ended:
    at: float
    objective: float
    fully_trained: bool


def replay(searcher: Searcher, trials: Surrogate, slots: int, until: float = math.inf) -> list[Ended]:
    """The trials that end by `until`, in that order."""
    last, now = trials.epochs[-1], 0.0
    stored_at: dict[object, float] = {}
    # When a running trial next reports, its number, that epoch, its values, and its later reports.
    reports: list[tuple[float, int, int, Params, Iterator[tuple[float, int]]]] = []
    ended: list[Ended] = []

    def schedule(params: Params, clock: float) -> Iterator[tuple[float, int]]:
        projector, trained = frozenset(item for item in params.items() if item[0] != CHEAP_KEY), 0
        for epoch in (*searcher.rungs, last):
            more = trials.projector_seconds(params, epoch) - trials.projector_seconds(params, trained)
            ready = (
                stored_at.setdefault((projector, epoch), clock + more)
                if searcher.stores_stages
                else clock + more
            )
            clock, trained = max(clock, ready) + trials.head_seconds, epoch
            yield clock, epoch

    def go_on(number: int, params: Params, later: Iterator[tuple[float, int]]) -> None:
        at, epoch = next(later)
        heapq.heappush(reports, (at, number, epoch, params, later))

    while True:
        while len(reports) < slots and (begun := searcher.begin()):
            go_on(*begun, schedule(begun[1], now))
        if not reports or reports[0][0] > until:
            return ended
        now, number, epoch, params, later = heapq.heappop(reports)
        objective = trials.objective(params, epoch)
        if epoch == last or searcher.stops(number, epoch, objective):
            searcher.end(number, epoch, objective)
            ended.append(Ended(now, objective, epoch == last))
        else:
            go_on(number, params, later)
