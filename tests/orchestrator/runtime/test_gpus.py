import pytest
import torch

from orchestrator.runtime import gpus
from orchestrator.runtime.placement import Share
from widin.core.errors import InputError


@pytest.fixture
def machine(monkeypatch):
    """Sets what torch finds, and the variables. No machine that runs these tests has every kind of GPU."""

    def having(cards=0, mps=False, stated=None, logical=False):
        for module in ("widin.core.devices", "orchestrator.runtime.gpus"):
            monkeypatch.setattr(f"{module}.why_no_cuda", lambda: None if cards else "no driver")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards or 1)  # It counts unusable ones too.
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setenv(gpus.OVERRIDE_VARIABLE, stated or "")
        monkeypatch.setenv(gpus.LOGICAL_VARIABLE, str(int(logical)))

    return having


@pytest.mark.parametrize(
    ("found", "count", "device", "cause"),
    [
        ({"cards": 4}, 4, "cuda", None),
        ({"cards": 4, "stated": '{"GPU": 2}'}, 2, "cuda", None),
        ({"cards": 1, "stated": '{"GPU": 8}'}, 1, "cuda", None),
        ({"mps": True}, 1, "mps", None),
        ({"stated": '{"GPU": 1}'}, 0, "cpu", "no driver"),
        ({"cards": 1, "stated": '{"GPU": 4}', "logical": True}, 4, "cpu", None),
    ],
)
def test_ray_gets_only_the_gpus_that_can_be_used(machine, found, count, device, cause):
    machine(**found)
    threads = torch.get_num_threads()
    assert (gpus.usable_count(), gpus.why_unusable()) == (count, cause)
    assert Share(threads, 1).occupy().type == device
    assert Share(threads, 0).occupy().type == "cpu"


@pytest.mark.parametrize("stated", ["GPU=1", "[1]", '{"GPU": "one"}'])
def test_unreadable_resources_are_refused(machine, stated):
    machine(stated=stated)
    with pytest.raises(InputError, match="RAY_OVERRIDE_RESOURCES must be JSON"):
        gpus.usable_count()
