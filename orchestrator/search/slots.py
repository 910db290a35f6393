"""How many trials run at once on a cluster."""

from orchestrator.runtime.placement import Placement
from orchestrator.search.pace import Pace
from orchestrator.spec.plan import Plan


def needs_of_a_trial(plan: Plan) -> tuple[int, bool]:
    """Its number of workers, and whether each takes a whole GPU."""
    steps = [step for ensemble in plan.searched for step in ensemble.steps if plan.is_searched(step)]
    heavy = any(step.stage.heavy and step.stage.costly for step in steps)
    return max((step.workers for step in steps), default=1), heavy


def trial_slots(plan: Plan, placement: Placement, left: int | None = None) -> int:
    """`left` is how many trials are still to run."""
    workers, heavy = needs_of_a_trial(plan)
    room = placement.at_once(workers, heavy)
    slots = max(1, min(plan.spec.search.concurrency or room, room, left or room))
    if plan.spec.search.concurrency or heavy or workers > 1 or not placement.uses_gpus:
        return slots
    # A slot that the first wave leaves empty would keep its share of a GPU from the trials that run.
    return placement.evenly(min(slots, plan.trials, Pace.of(plan.spec, plan.trials, slots).wave))
