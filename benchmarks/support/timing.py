"""What is measured of a search, ours or a baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Timing:
    seconds: float
    ends: Sequence[float]
    """The clock as each trial ended."""

    @property
    def seconds_a_trial(self) -> float:
        return self.seconds / len(self.ends)

    def seconds_a_trial_once_started(self, at_once: int) -> float:
        """Leaves out each worker's first trial, which pays for imports and for loading the models."""
        ends = sorted(self.ends)
        return (fmean(ends[-at_once:]) - fmean(ends[:at_once])) / (len(ends) - at_once)
