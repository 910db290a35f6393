"""What every method must do, as checks that a plug-in's own tests can run. They need no images or encoders."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from widin.core.devices import pick_device
from widin.model.head import Head
from widin.model.layers import unit
from widin.plugins.declarations import Method, TrainingData
from widin.plugins.fitting import fitted_layers

CLASSES, WIDTH, IMAGES, LEAST_ACCURACY = 4, 32, 256, 0.9


def check_contract(method: Method, settings: Mapping[str, Any] | None = None) -> None:
    """Raises an error that names the first rule that the method breaks. `settings` replace its defaults."""
    settings, cpu = dict(settings or {}), pick_device(accelerated=False)
    x, labels = _easy_task(seed=1)
    head = _fit(method, settings, cpu)
    _require(bool(head(x).isfinite().all()), "Its logits must be finite.")
    accuracy = (head(x).argmax(1) == labels).float().mean().item()
    _require(accuracy >= LEAST_ACCURACY, f"It must learn an easy task, and got {accuracy:.0%} of one right.")
    _require(
        _fit(method, settings, cpu).fingerprint == head.fingerprint,
        "It must repeat exactly. Seed every generator that is not PyTorch's own with data.seed.",
    )
    for name, values in method.tuning.items():
        for value in values:
            tuned = _fit(method, settings | {name: value}, cpu)
            _require(bool(tuned(x).isfinite().all()), f"Its logits must be finite with {name}={value}.")
    if (device := pick_device()) != cpu:
        agreement = (_fit(method, settings, device)(x).argmax(1) == head(x).argmax(1)).float().mean().item()
        _require(agreement >= LEAST_ACCURACY, f"It must give the same answers on {device} as on the CPU.")


def _fit(method: Method, settings: Mapping[str, Any], device: torch.device) -> Head:
    """As a saved model would hold it."""
    x, labels = (tensor.to(device) for tensor in _easy_task(seed=0))
    anchors = torch.eye(CLASSES, WIDTH, device=device) if method.uses_text else None
    data = TrainingData(
        x, labels, torch.arange(IMAGES, device=device) * 2 // IMAGES, CLASSES, anchors, seed=0
    )
    head = Head.of(*fitted_layers(method, data, settings))
    return Head.restore(head.structure(), {name: tensor.cpu() for name, tensor in head.tensors().items()})


def _easy_task(seed: int) -> tuple[Tensor, Tensor]:
    labels = torch.arange(IMAGES) % CLASSES
    noise = torch.randn(IMAGES, WIDTH, generator=torch.Generator().manual_seed(seed))
    return unit(torch.eye(CLASSES, WIDTH)[labels] + 0.1 * noise), labels


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)
