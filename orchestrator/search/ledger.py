"""The driver's account of a search: which trial is next, and what became of each."""

import time
from collections import Counter, deque
from collections.abc import Callable

from orchestrator.search.pace import Pace
from orchestrator.search.sampler import Sampler
from orchestrator.spec.schema import Spec
from orchestrator.storage.records import HeadStart, TrialRecord

FAILURES_TO_GIVE_UP = 5
DEATHS_TO_FAIL = 3


class Ledger:
    def __init__(
        self,
        spec: Spec,
        trials: int,
        records: list[TrialRecord],
        keep: Callable[[TrialRecord], None],
        deadline: float,
        start: HeadStart | None = None,
    ) -> None:
        """`keep` stores a record. No trial but the first starts after `deadline`, in seconds since 1970."""
        self._spec, self._trials, self._keep, self._deadline = spec, trials, keep, deadline
        self.slots = 1
        """How many trials can run at once. A caller that begins more is taken to have room for them."""
        self.records = {record.number: record for record in records}
        # Where nothing has worked yet, the cause may have been mended since: those trials run again.
        if not self._any_succeeded():
            self.records = {record.number: _fresh(record) for record in records}
        self._sampler = Sampler(spec, self.records.values(), start)
        unfinished = {number for number, record in self.records.items() if not record.finished}
        self._waiting = deque(sorted(unfinished | (set(range(trials)) - set(self.records))))
        self._failures = self.running = 0
        self._deaths: Counter[int] = Counter()
        self._restarts: deque[int] = deque()
        self.fault: str | None = None
        """Why the search cannot go on, through no trial's fault."""
        self.crowded = False
        """A trial needs more of a GPU than trials have, so no other begins until the caller has made room."""
        self.exhausted = False
        """No untried point was left for a trial."""

    @property
    def waiting(self) -> int:
        """How many more trials may start."""
        if self.fault or (self._failures >= FAILURES_TO_GIVE_UP and not self._any_succeeded()):
            return 0
        if time.time() > self._deadline:
            return int(bool(self._waiting) and not self.running and not self._any_succeeded())
        return len(self._waiting)

    def begin(self) -> TrialRecord | None:
        """None where no trial is left, or where the next had better wait for a running one."""
        if self._restarts:
            return self.records[self._restarts.popleft()]
        if not self.waiting or self.crowded:
            return None
        pace = Pace.of(self._spec, self._trials, max(self.slots, self.running + 1))
        is_new = self._waiting[0] not in self.records
        if is_new and self.running and self._sampler.awaits_results(pace, len(self._waiting)):
            return None
        number = self._waiting.popleft()
        params = self._sampler.propose(number, pace) if is_new else self.records[number].params
        if params is None:
            self._waiting.clear()
            self.exhausted = True
            return None
        self.running += 1
        return self._record(TrialRecord(number=number, params=params, started=time.time()))

    def prunes(self, record: TrialRecord) -> bool:
        """Given a running trial at a rung."""
        self._sampler.note(record)
        return self._sampler.should_prune(record)

    def end(self, record: TrialRecord) -> None:
        self.running -= 1
        self._failures += record.state == "failed"
        self._record(record.model_copy(update={"ended": time.time()}))

    def starved(self, number: int) -> None:
        """The trial ran out of memory on a GPU that it shared. It is the next to begin."""
        self.running -= 1
        self._waiting.appendleft(number)
        self.crowded = True

    def amend(self, record: TrialRecord) -> None:
        """A finished trial's record, once the search is over."""
        self._keep(record)
        self.records[record.number] = record

    def died(self, number: int, cause: str) -> None:
        """The trial's process or node is gone. It begins again, from its checkpoints, a few times."""
        self._deaths[number] += 1
        if self._deaths[number] < DEATHS_TO_FAIL:
            self._restarts.append(number)
            return
        error = f"Its process died {DEATHS_TO_FAIL} times, as happens when memory runs out. Ray said: {cause}"
        self.end(self.records[number].failed(error))

    def _record(self, record: TrialRecord) -> TrialRecord:
        self._keep(record)
        self.records[record.number] = record
        self._sampler.note(record)
        return record

    def _any_succeeded(self) -> bool:
        return any(record.state == "complete" for record in self.records.values())


def _fresh(record: TrialRecord) -> TrialRecord:
    return TrialRecord(number=record.number, params=record.params, started=record.started)
