import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import torch

from tests.support.workshop import CPU, NO_GPU
from widin.encoders.prefetch import in_batches, prefetched, upload


def pixels_of(number):
    return torch.full((3, 2, 2), float(number))


def test_batches_come_in_order_and_may_be_empty():
    batches = [[2, 0], [], [1], [], []]
    found = prefetched(pixels_of, batches, CPU)
    assert [[int(picture.mean()) for picture in pixels] for pixels in found] == batches


@pytest.mark.parametrize("batch_size", [1, 12])
def test_every_thread_that_torch_has_decodes_at_once(monkeypatch, batch_size):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 12)
    everyone, threads = threading.Barrier(12, timeout=10), set()

    def decode(number):
        threads.add(threading.get_ident())
        everyone.wait()
        return pixels_of(number)

    assert len(torch.cat(list(prefetched(decode, in_batches(24, batch_size), CPU)))) == 24
    assert len(threads) == 12


def test_it_reads_one_batch_ahead_and_leaves_no_thread_when_closed(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    batches = iter(in_batches(40, 4))
    with closing(prefetched(pixels_of, batches, CPU)) as decoded:
        next(decoded)
    assert next(batches) == range(8, 12)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decode")]


@pytest.mark.parametrize(("device", "pinned"), [("cuda", True), ("mps", False), ("cpu", False)])
def test_pinned_memory_is_asked_for_on_cuda_alone(monkeypatch, device, pinned):
    asked, empty = [], torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory: asked.append(pin_memory) or empty(*shape))
    list(prefetched(pixels_of, [[0], [1]], torch.device(device)))
    assert asked == [pinned] * 2


@NO_GPU
def test_pinned_pixels_reach_the_gpu():
    (pixels,) = prefetched(pixels_of, [[1, 2]], gpu := torch.device("cuda"))
    assert pixels.is_pinned()
    assert torch.equal(upload(pixels, gpu).cpu(), pixels)


def test_only_the_decoding_threads_go_without_helpers():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        (found,) = prefetched(lambda _: torch.tensor(torch.get_num_threads()), [range(4)], CPU)
        with ThreadPoolExecutor(1) as later:
            assert [torch.get_num_threads(), later.submit(torch.get_num_threads).result()] == [2, 2]
    finally:
        torch.set_num_threads(before)
    assert found.tolist() == [1] * 4
