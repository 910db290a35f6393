"""How a search spreads its trials over the slots that it has."""

import math
from dataclasses import dataclass
from typing import Self

from orchestrator.spec.schema import Spec

RANDOM_TRIALS = 8
"""TPE starts after this many results."""
FIRST_PROJECTORS = 3
"""No head goes to a projector before so many have begun: until then, none can be called a better one."""
PROJECTORS_A_SLOT = 1.5
"""A first wave, drawn at random, and half as many again that TPE chooses."""
LEAST_SHARING = 1.5
"""However many slots there are, a third of the trials are left for further heads."""
TRIALS_A_SLOT = 3
"""With fewer, the first wave is more than a third of the search."""


@dataclass(frozen=True)
class Pace:
    wave: int
    """The most projectors that train at once."""
    further_heads: float
    """How many more trials each finished projector earns, to be spent on the better ones."""

    @classmethod
    def of(cls, spec: Spec, trials: int, slots: int) -> Self:
        """With one slot the total makes no difference, so an extended search is the same as a longer one."""
        wave = min(slots, max(RANDOM_TRIALS, trials // 2)) if _learns(spec, trials) else slots
        # In a slot that would stand idle, a projector takes no time from the others.
        sharing = max(LEAST_SHARING, trials / math.floor(wave * PROJECTORS_A_SLOT))
        return cls(wave, min(spec.search.heads_per_projector, sharing) - 1)


def most_projectors(spec: Spec, trials: int, slots: int, heads: float) -> int:
    """How many a search trains where none fails. `heads` is how many distinct trials can share one."""
    if not spec.search.samples_some_key:
        return trials
    sharing = min(heads, 1 + Pace.of(spec, trials, slots).further_heads)
    return min(trials, max(FIRST_PROJECTORS, math.ceil(trials / sharing)))


def too_few_trials(spec: Spec, trials: int, slots: int) -> str | None:
    """A warning where much of the search must be drawn before any result is in."""
    at_random = min(trials, Pace.of(spec, trials, slots).wave)
    if not _learns(spec, trials) or at_random <= RANDOM_TRIALS or trials >= TRIALS_A_SLOT * slots:
        return None
    return (
        f"{trials} trials are too few for {slots} at a time: {at_random} must be drawn at random before any "
        f"result is in, and slots will stand idle. Use --trials {TRIALS_A_SLOT * slots} or more, or "
        f"--set search.concurrency={trials // TRIALS_A_SLOT}."
    )


def _learns(spec: Spec, trials: int) -> bool:
    """Whether results decide which points are tried. They do not where the trials cover the whole space."""
    return spec.search.sampler == "tpe" and spec.search.samples_some_key and trials < spec.space.size({})
