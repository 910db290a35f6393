import pytest

from orchestrator.runtime.capacity import Capacity, Node
from orchestrator.runtime.placement import Placement
from orchestrator.search.slots import trial_slots
from tests.support.searches import HEAD_LR, ledger_of

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
]
SPACE = HEAD_LR | {"projector.lr": {"loguniform": [1e-4, 1e-2]}}


@pytest.mark.parametrize("trials", [20, 48, 200])
def test_the_first_wave_of_a_search_holds_every_gpu(workshop, tmp_path, trials):
    plan = workshop.plan(tmp_path, {"search": {"trials": trials, "heads_per_projector": 3, "space": SPACE}})
    for gpus in range(1, min(16, trials // 2) + 1):
        placement = Placement(Capacity((Node(8 * gpus, gpus),)), plan.spec.resources)
        ledger = ledger_of(plan.spec, trials)
        ledger.slots = slots = trial_slots(plan, placement)
        wave = sum(ledger.begin() is not None for _ in range(slots))
        assert wave * placement.share(slots).gpus >= 0.98 * gpus
