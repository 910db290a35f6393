"""Gradients are compared, since AdamW's weights would hide a factor of the world size."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from tests.support.gradients import assert_same_gradients, observed
from widin.core.stage import under

pytestmark = pytest.mark.slow

# The 30 training images come as 29 and 1: unequal shares, and then an empty one.
LOOPS = ("align", "projector", "head", "lads", "tip_adapter_f")
UNEVEN = {f"{loop}.batch_size": 29 for loop in LOOPS} | {f"{loop}.epochs": 2 for loop in LOOPS}
FINETUNE = {"align.mode": "finetune", "method": "zero_shot"}
CASES = {
    "alignment": ("align", {}),
    "projector": ("word", {}),
    "projector, supervised": ("word", {"loss.instance_kind": "supervised"}),
    "projector, misaligned": ("word", {"prompts.use": "two", "prompts.combine": "misaligned"}),
    "projector with classifier": ("word", {"widin.schedule": "projector+classifier"}),
    "head": ("head", {}),
    "head, coupled": ("head", {"widin.schedule": "disentangler+classifier", "head.adapter": True}),
    "head, random prompts": ("head", {"prompts.use": "two", "prompts.combine": "random"}),
    "mlp": ("classifier", {"method": "mlp"}),
    "lads": ("lads", {"method": "lads"}),
    "tip-adapter-f": ("cache", {"method": "tip_adapter_f"}),
    "fine-tuning": ("finetune", FINETUNE),
    "fine-tuning in micro-batches": ("finetune", FINETUNE | {"align.micro_batch": 4}),
    "fine-tuning, one worker short of memory": ("finetune", FINETUNE),
    "fine-tuning the baseline": ("finetune", FINETUNE | {"method": "linear_probe"}),
}


@pytest.fixture(scope="module")
def jobs(workshop):
    assert len(workshop.index.select("photo", "train")) == 30
    found = {
        name: workshop.recorded(workshop.separate_towers() | UNEVEN | changes).last(stage)
        for name, (stage, changes) in CASES.items()
    }
    found["fine-tuning"][1]["validation"] = workshop.eval_set.pictures, workshop.eval_set.labels
    return found


@pytest.fixture(scope="module")
def pair(jobs, tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("workers")
    torch.save(jobs, folder / "jobs.pt")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with ExitStack() as stack:
        workers = []
        for rank in "01":
            command = [sys.executable, "-m", "tests.support.gradients", rank, folder]
            workers.append(
                stack.enter_context(subprocess.Popen(command, cwd=pytestconfig.rootpath, env=environment))
            )
            stack.callback(workers[-1].kill)
        assert [worker.wait(600) for worker in workers] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("case", CASES)
def test_two_workers_train_as_one(case, jobs, pair):
    alone, expected = observed(*jobs[case])
    for output, gradients in (worker[case] for worker in pair):
        assert_same_gradients(gradients, expected)
        for curves in ("curve", "validation"):
            torch.testing.assert_close(under(curves, output), under(curves, alone), rtol=1e-4, atol=1e-6)
        for name in {"x", "worded"} & set(alone):
            torch.testing.assert_close(output[name], alone[name], rtol=0, atol=1e-4)
