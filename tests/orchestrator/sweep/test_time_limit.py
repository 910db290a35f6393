import time

import pytest

from orchestrator.console.display import Display
from orchestrator.runtime.capacity import Capacity, Node
from orchestrator.runtime.placement import Placement
from orchestrator.runtime.session import Session
from orchestrator.stages.pipeline import InProcess
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.sweep.time_limit import schedule
from tests.support.workshop import CPU, QUICK

pytestmark = pytest.mark.usefixtures("own_cache")


class OneProcess(Session):
    def dispatcher(self, callers=1):
        return InProcess(CPU)


@pytest.mark.parametrize(
    ("changes", "fits"),
    [
        ({}, True),
        ({"projector.epochs": 10**9}, False),
        ({"align.mode": "finetune", "align.epochs": 10**9}, False),
    ],
)
def test_the_limit_foresees_projectors_and_fine_tuning(workshop, tmp_path, monkeypatch, changes, fits):
    monkeypatch.setattr("widin.training.loop.REHEARSED_SECONDS", 0)
    search = {"time_limit_minutes": 600, "space": {"projector.lr": {"loguniform": [1e-4, 1e-2]}}}
    plan = workshop.plan(tmp_path, QUICK | {"search": search} | changes)
    storage, placement = Place.parse(tmp_path / "runs"), Placement(Capacity((Node(1),)), plan.spec.resources)
    session = OneProcess(plan, plan.task, StageStore(storage), placement, Display())
    planned = schedule(session, SweepFolder(storage / "sweeps/tiny"), time.time(), None)
    assert (planned.scope.share == 1, not planned.one_seed, planned.last_trial > time.time()) == (fits,) * 3
    assert not [stage for stage in (storage / "stages").children() if stage.name.startswith("rehearsal")]
