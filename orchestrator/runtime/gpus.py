"""The GPUs of the machine that this process is on. Ray counts any that it finds, but torch may not use them."""

import json
import os
import platform
import shutil
from contextlib import AbstractContextManager

import torch

from orchestrator.runtime.overrides import environment
from widin.core.devices import pick_device, why_no_cuda
from widin.core.errors import InputError

LOGICAL_VARIABLE = "WIDIN_LOGICAL_GPUS"
"""At 1, Ray schedules the node's GPUs as usual, and the work on them computes on its CPUs."""
OVERRIDE_VARIABLE = "RAY_OVERRIDE_RESOURCES"


def are_logical() -> bool:
    return os.environ.get(LOGICAL_VARIABLE) == "1"


def gpu_device() -> torch.device:
    """Where work computes that holds one of this node's GPUs."""
    return pick_device(accelerated=not are_logical())


def why_unusable() -> str | None:
    """The cause and its remedy, if that would be the CPU without anyone having asked for it."""
    return why_no_cuda() if gpu_device().type == "cpu" and not are_logical() else None


def device_name() -> str:
    return f"CPU, because {LOGICAL_VARIABLE}=1" if are_logical() else gpu_device().type.upper()


def seem_present() -> bool:
    """Whether the user may expect a GPU to be used."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return bool(apple_silicon or shutil.which("nvidia-smi") or _stated_resources().get("GPU"))


def usable_count() -> int:
    stated = _stated_resources().get("GPU")
    if are_logical():
        return int(stated or 0)
    usable = {"cuda": torch.cuda.device_count(), "mps": 1}.get(gpu_device().type, 0)
    return usable if stated is None else min(usable, int(stated))


def count_not_overridden() -> AbstractContextManager[None]:
    """Ray's variable would win over the count that ray.init is given."""
    others = {name: amount for name, amount in _stated_resources().items() if name != "GPU"}
    return environment(**{OVERRIDE_VARIABLE: json.dumps(others) if others else None})


def _stated_resources() -> dict[str, float]:
    try:
        stated = json.loads(os.environ.get(OVERRIDE_VARIABLE) or "{}")
        return {name: float(amount) for name, amount in stated.items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f'{OVERRIDE_VARIABLE} must be JSON such as {{"GPU": 1}}.') from error
