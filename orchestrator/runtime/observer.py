"""Whoever is told how the work is going."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from orchestrator.stages.pipeline import Job


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def watching(self, jobs: Sequence[Job], workers: int) -> AbstractContextManager[object]:
        """Shows the jobs while they run."""
