"""Every training stage on a device, alone and as two workers, against the CPU."""

import os
import socket
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, multiprocessing
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.support.bare import Bare, Job
from widin.core.devices import true_fp32
from widin.core.settings import flatten
from widin.core.stage import Context
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.methods import METHODS

TOLERANCE = 0.01
FINETUNE: dict[str, Any] = {"method": "zero_shot", "align.mode": "finetune"}
FURTHER: dict[str, dict[str, Any]] = {
    "": FINETUNE,
    " in micro-batches": FINETUNE | {"align.micro_batch": 4},
    " by cross-entropy": FINETUNE | {"method": "linear_probe"},
}
CPU = torch.device("cpu")


def agreement(bare: Bare) -> dict[str, Any]:
    """Each error is a difference's length over that of the CPU's values."""
    jobs, shared = _jobs(bare)
    expected = {name: _observed(job, Context(CPU)) for name, job in jobs.items()}
    alone = {name: _error(_observed(job, Context(bare.device)), expected[name]) for name, job in jobs.items()}
    cards = torch.cuda.device_count() if bare.device.type == "cuda" else 0
    # NCCL refuses two workers on one card. It then serves a group of one, and gloo the pair.
    groups = [("nccl", 2)] if cards > 1 else [("nccl", 1), ("gloo", 2)] if cards else [("gloo", 2)]
    torch.save({name: jobs[name] for name in shared}, bare.folder / "jobs.pt")
    errors = {"alone": alone}
    for backend, size in groups:
        multiprocessing.spawn(_work, (size, backend, cards, bare.folder), size)  # type: ignore[attr-defined, no-untyped-call]
        found = torch.load(bare.folder / "found.pt")
        errors[f"{size} by {backend}"] = {name: _error(found[name], expected[name]) for name in shared}
    differing = [
        f"{name}, {how}"
        for how, some in errors.items()
        for name, error in some.items()
        if not error < TOLERANCE
    ]
    return {"agrees": not differing, "differing": differing, "errors": errors}


def _jobs(bare: Bare) -> tuple[dict[str, Job], list[str]]:
    """By name, and the names of those that several workers can share."""
    defaults = flatten(EnsembleSettings(encoders=bare.encoders).model_dump())
    short: dict[str, Any] = {
        key: 2 for key in defaults if key.endswith(("epochs", ".views")) and not key.startswith("restyle")
    }
    short |= {"align.epochs": 1, "align.batch_size": 16}
    # The supervised baseline needs a published classifier, and trains nothing.
    recipes: list[dict[str, Any]] = [{"method": name} for name in METHODS if name != "supervised"] + [
        {"align.mode": "linear"}
    ]
    steps = {step.stage.name: step for recipe in reversed(recipes) for step in bare.steps(short | recipe)}
    for way, recipe in FURTHER.items():
        steps[f"finetune{way}"] = next(
            step for step in bare.steps(short | recipe) if step.stage.name == "finetune"
        )
    jobs = {name: bare.job(step) for name, step in steps.items() if not step.stage.brief}
    return jobs, [name for name in jobs if steps[name].section]


def _observed(job: Job, context: Context) -> list[Tensor]:
    """A training's first gradient and its losses, or else the outputs. Adam's weights would magnify rounding."""
    stage, inputs = job
    gradients: list[Tensor] = []

    def note(optimizer: Optimizer, *_: Any) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if not gradients:
            parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
            gradients.append(torch.cat([part.flatten() for part in parts]).cpu())

    with register_optimizer_step_pre_hook(note), true_fp32:
        output = stage.compute(context, **inputs)
    if "curve/loss" in output and gradients and gradients[0].any():
        return [*gradients, output["curve/loss"].cpu()]
    return [torch.cat([tensor.detach().flatten().float().cpu() for tensor in output.values()])]


def _error(found: list[Tensor], expected: list[Tensor]) -> float:
    pairs = zip(found, expected, strict=True)
    return torch.stack([(ours - theirs).norm() / theirs.norm() for ours, theirs in pairs]).max().item()


def _work(rank: int, size: int, backend: str, cards: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    device = torch.device("cuda", rank % cards) if cards else CPU
    if cards:
        torch.cuda.set_device(device)
    url = f"file://{folder / f'meeting-{backend}'}"
    distributed.init_process_group(backend, url, timedelta(minutes=5), world_size=size, rank=rank)
    distributed.all_reduce(torch.ones(1, device=device))
    jobs = torch.load(folder / "jobs.pt", weights_only=False)
    found = {name: _observed(job, Context(device, rank, size)) for name, job in jobs.items()}
    if rank == 0:
        torch.save(found, folder / "found.pt")
    distributed.destroy_process_group()
