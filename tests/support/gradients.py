"""Runs stages and notes the gradients that their optimizers are given. As a program, it is one of two workers."""

import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from widin.core.stage import Context
from widin.encoders import ImageEncoder


@contextmanager
def memory_for(images):
    """A tower that trains on more images at once runs out of memory. Gives the sizes that were tried."""
    sizes = []

    def check(module, inputs):
        if isinstance(module, ImageEncoder) and torch.is_grad_enabled():
            sizes.append(len(inputs[0]))
            if sizes[-1] > images:
                raise torch.OutOfMemoryError("CUDA out of memory")

    with register_module_forward_pre_hook(check):
        yield sizes


def observed(stage, inputs, rank=0, world_size=1, device="cpu"):
    """The stage's output, and one flat gradient for each step of each optimizer."""
    gradients = []

    def note(optimizer, *_):
        weights = [one for group in optimizer.param_groups for one in group["params"]]
        gradients.append(
            torch.cat([(0 * one if one.grad is None else one.grad).detach().flatten() for one in weights])
        )

    with register_optimizer_step_pre_hook(note):
        output = stage.compute(Context(torch.device(device), rank, world_size), **inputs)
    return {name: one.detach() for name, one in output.items()}, gradients


def assert_same_gradients(found, expected):
    assert len(found) == len(expected) > 0
    largest = max(one.norm() for one in expected)
    assert largest > 0
    for step, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert (one - other).norm() <= 1e-3 * other.norm() + 1e-6 * largest, f"step {step}"


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", f"file://{folder / 'rendezvous'}", timedelta(minutes=5), rank=rank, world_size=2
    )
    jobs = torch.load(folder / "jobs.pt", weights_only=False)
    found = {}
    for name, job in jobs.items():
        with memory_for(5 if rank and "memory" in name else 1000):
            found[name] = observed(*job, rank, 2)
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()
