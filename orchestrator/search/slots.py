"""How many trials run at once on a cluster."""

from orchestrator.runtime.placement import Placement
from orchestrator.search.pace import Pace
from orchestrator.spec.plan import Plan


def trial_slots(plan: Plan, placement: Placement, left: int | None = None) -> int:
    """`left` is how many trials are still to run."""
    workers, heavy = plan.needs_of_a_trial()
    room = placement.at_once(workers, heavy)
    slots = max(1, min(plan.spec.search.concurrency or room, room, left or room))
    if plan.spec.search.concurrency or heavy or workers > 1 or not placement.uses_gpus:
        return slots
    # A slot that the first wave leaves empty would keep its share of a GPU from the trials that run.
    return placement.evenly(min(slots, plan.trials, Pace.of(plan.spec, plan.trials, slots).wave))
