from types import SimpleNamespace

import pytest
import torch

from widin.core.devices import pick_device, why_no_cuda

CUDA_13_BUILD = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    """Stands in for the driver, which is all that a machine without these cards lacks."""

    def equip(*capabilities, driver_error=None, mps=False):
        def init():
            if driver_error:
                raise RuntimeError(driver_error)

        cards = [SimpleNamespace(name="card", major=major, minor=minor) for major, minor in capabilities]
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: not mps)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", CUDA_13_BUILD.copy)

    return equip


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_a_card_that_the_build_has_kernels_for_is_used_unless_declined(machine, capability):
    machine(capability)
    assert (why_no_cuda(), pick_device().type, pick_device(accelerated=False).type) == (None, "cuda", "cpu")


@pytest.mark.parametrize(("major", "minor"), [(6, 1), (7, 0), (11, 0)])
def test_any_card_without_kernels_is_named(machine, major, minor):
    machine((8, 0), (major, minor))
    assert f"no kernels for the card (compute capability {major}.{minor})" in why_no_cuda()
    assert pick_device().type == "cpu"


def test_an_old_driver_is_named_in_one_line(machine):
    cause = "The NVIDIA driver on your system is too old (found version 12020)"
    machine(driver_error=f"{cause}. Please update your GPU driver.\nAlternatively, go to")
    assert why_no_cuda().endswith(f"driver supports CUDA {torch.version.cuda} ({cause})")
    assert pick_device().type == "cpu"


def test_a_mac_uses_mps(machine):
    machine(mps=True)
    assert "built without CUDA" in why_no_cuda()
    assert (pick_device().type, pick_device(accelerated=False).type) == ("mps", "cpu")
