"""Which trials share a projector, or another costly stage, and which projector deserves the next head."""

import math
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Params
from orchestrator.storage.records import Scalar, TrialRecord, standing
from widin.core.settings import is_within
from widin.fitting.lab import Task
from widin.methods.ensemble import Ensemble


@dataclass
class _Projector:
    values: Params
    """Of the searched keys that can change it."""
    room: float
    """How many distinct trials can share it."""
    trials: int = 0
    standing: tuple[float, float, int] | None = None
    """That of its best complete trial."""


class Projectors:
    """A trial that has nothing costly to share counts as a projector with room for one."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._by_values: dict[frozenset[tuple[str, Scalar]], _Projector] = {}
        self._of_trial: dict[int, _Projector] = {}
        self._training: dict[int, _Projector] = {}
        self._costly_keys: dict[frozenset[tuple[str, Scalar]], list[str]] = {}

    def note(self, record: TrialRecord) -> None:
        if record.number not in self._of_trial:
            self._of_trial[record.number] = projector = self._find(record.params)
            projector.trials += 1
            if projector.trials == 1:
                self._training[record.number] = projector
        if record.finished:
            self._training.pop(record.number, None)
        if record.state == "complete":
            projector = self._of_trial[record.number]
            projector.standing = min(projector.standing or standing(record), standing(record))

    @property
    def training(self) -> int:
        return len(self._training)

    @property
    def training_to_share(self) -> int:
        return sum(projector.room > 1 for projector in self._training.values())

    @property
    def started(self) -> int:
        return len(self._of_trial) - self._further_heads

    def heads_owed(self, each: float) -> int:
        """Where each finished projector earns the search `each` further heads, to be spent on any."""
        return math.floor(each * len(self._finished()) + 1e-9) - self._further_heads

    def most_deserving(self, cell: Params) -> Params:
        """The second best gets half as many trials as the best, the third a third, and so on.

        Only projectors that agree with the grid's `cell` count. Gives nothing where none has room.
        """
        ranked = sorted(self._finished(), key=lambda projector: projector.standing or ())
        alike = [projector for projector in ranked if projector.values | cell == cell | projector.values]
        due = [
            (rank * projector.trials, rank)
            for rank, projector in enumerate(alike, 1)
            if projector.trials < projector.room
        ]
        return alike[min(due)[1] - 1].values if due else {}

    @property
    def _further_heads(self) -> int:
        return sum(projector.trials - 1 for projector in self._by_values.values())

    def _finished(self) -> list[_Projector]:
        return [projector for projector in self._by_values.values() if projector.standing]

    def _find(self, params: Params) -> _Projector:
        space = self._spec.space
        values = self._costly_part(params) if self._spec.search.heads_per_projector > 1 else {}
        # The spec's own values may lie outside the space.
        inside = all(space.dimensions[key].holds(value) for key, value in values.items())
        if not (inside and 0 < len(values) < len(params)):
            return _Projector(values, room=1)
        return self._by_values.setdefault(frozenset(values.items()), _Projector(values, space.size(values)))

    def _costly_part(self, params: Params) -> Params:
        """Building a graph costs as much as a proposal, and no value inside a continuous range changes its shape."""

        def is_inside(key: str, value: Any) -> bool:
            dimension = self._spec.space.dimensions[key]
            return (
                dimension.values is None
                and dimension.holds(value)
                and value not in (0, *dimension.samples[:2])
            )

        shape = frozenset((key, None if is_inside(key, value) else value) for key, value in params.items())
        if shape not in self._costly_keys:
            try:
                steps = Ensemble(self._spec.ensemble.with_values(params), Task()).steps
            except ValueError:
                return {}
            keys = {key for step in steps if step.stage.costly for key in ("candidate", *step.depends_on)}
            self._costly_keys[shape] = [key for key in params if is_within(key, keys)]
        return {key: params[key] for key in self._costly_keys[shape]}
