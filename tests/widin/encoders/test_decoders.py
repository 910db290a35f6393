import os
import sys

import psutil
import pytest
import torch

from tests.support.workshop import CPU, NO_GPU
from widin.core.pictures import Chained
from widin.core.stage import Context
from widin.data.images import UnreadableImageError
from widin.encoders import embedding
from widin.encoders.decoders import Decoders
from widin.encoders.prefetch import in_batches
from widin.model.towers import EMBED


def number_and_process(number):
    if number < 0:
        raise UnreadableImageError("cat.jpg", "it is cut off")
    return torch.tensor([number, os.getpid()])


def test_batches_come_in_order_and_may_be_empty():
    batches = [[2, 0], [], [*range(30)], [], [1], []]
    found = Decoders(number_and_process, 30, CPU).pixels(batches)
    assert [[int(row[0]) for row in pixels] for pixels in found] == batches


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere nothing is forked")
def test_the_same_processes_serve_each_call_and_end_when_dropped(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    decoders = Decoders(number_and_process, 20, CPU)
    first = {*torch.cat([*decoders.pixels(in_batches(40, 20))])[:, 1].tolist()}
    second = {*torch.cat([*decoders.pixels(in_batches(60, 20))])[:, 1].tolist()}
    assert first == second
    assert len(first - {os.getpid()}) == 2
    del decoders
    assert not any(map(psutil.pid_exists, first))


def test_an_unreadable_image_raises_its_own_error():
    with pytest.raises(UnreadableImageError, match=r"^Cannot read cat\.jpg: it is cut off\.$"):
        list(Decoders(number_and_process, 2, CPU).pixels([[0, 1], [2, -1]]))


@NO_GPU
def test_processes_feed_a_gpu_the_pixels_that_threads_do(workshop):
    tower = workshop.compute(workshop.ensemble({}).labs[0].tower)
    for copies in (40, 50):
        inputs = {"pictures": Chained([workshop.eval_set.pictures] * copies), "tower": tower}
        in_threads, in_processes = (
            EMBED.compute(Context(torch.device("cuda"), may_fork=may_fork), **inputs)
            for may_fork in (False, True)
        )
        assert embedding._idle_decoders
        torch.testing.assert_close(in_processes, in_threads, rtol=0, atol=0)
