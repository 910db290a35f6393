import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.runtime.capacity import Capacity, Node, launcher_nodes, stated_nodes
from widin.core.errors import InputError

GPU_NODE = Node(8, 1)


@pytest.mark.parametrize(
    ("nodes", "cpus", "gpus", "slots"),
    [
        ([Node(2)], 1, 0, 2),
        ([Node(3), Node(3)], 2, 0, 2),
        ([Node(3)], 0.1, 0, 30),
        ([Node(2)], 1, 0.25, 0),
        ([Node(8, 2)], 1, 0.4, 4),
        ([Node(8, 1)], 1, 1 / 3, 3),
        ([Node(2, 4)], 1, 0.5, 2),
        ([Node(8, 3), Node(8, 1)], 1, 2, 1),
        ([Node(0), Node(0, 1)], 0, 1, 1),
        ([Node(16), Node(0, 4)], 1, 1, 0),
    ],
)
def test_slots_are_counted_node_by_node_and_gpu_by_gpu(nodes, cpus, gpus, slots):
    assert Capacity(tuple(nodes)).slots(cpus, gpus) == slots


@given(st.integers(1, 100), st.integers(1, 8))
def test_a_gpu_split_in_equal_shares_holds_that_many(shares, gpus):
    assert Node(0, gpus).slots(0, 1 / shares) == shares * gpus


def test_nodes_that_are_alive_are_not_counted_again_as_addable():
    capacity = Capacity.growing([Node(0), GPU_NODE], [GPU_NODE] * 4)
    assert capacity.addable == (GPU_NODE,) * 3
    assert (capacity.slots(1, 0), capacity.gpus, capacity.slots(1, 0.5)) == (32, 4, 8)
    assert pickle.loads(pickle.dumps(capacity)) == capacity


def test_a_request_may_count_on_the_autoscaler_up_to_its_limit():
    capacity = Capacity.growing([Node(0)], [GPU_NODE] * 4)
    capacity.require(4, 1, 1, "align.workers")
    with pytest.raises(InputError, match=r"room for 4 of the 5 .* may add 4 x 8 CPU 1 GPU") as caught:
        capacity.require(5, 1, 1, "align.workers")
    assert caught.value.key == "align.workers"


@pytest.mark.parametrize(("workers", "gpus", "reason"), [(2, 0.5, "NCCL"), (1, 1.5, "whole GPUs")])
def test_impossible_shares_of_a_gpu_are_refused(workers, gpus, reason):
    capacity = Capacity((Node(8, 8),))
    capacity.require(1, 1, 0.5, "key")
    with pytest.raises(InputError, match=reason):
        capacity.require(workers, 1, gpus, "key")


@pytest.mark.parametrize("text", ["2 x 8 CPU 1 GPU, 1 x 16 CPU", "2x8cpus 1gpu,1 X 16 CPUs 0 GPUs,"])
def test_groups_are_read_as_people_type_them(text):
    assert stated_nodes(text) == [GPU_NODE, GPU_NODE, Node(16)]


@pytest.mark.parametrize("text", ["4", "4 x 1 GPU", "-1 x 8 CPU", "9999999 x 8 CPU"])
def test_unreadable_groups_are_refused_with_an_example(text):
    with pytest.raises(InputError, match="4 x 8 CPU 1 GPU"):
        stated_nodes(text)


def test_a_launcher_file_limits_each_kind_of_node():
    kinds = {"head": {"resources": {"CPU": 2}}, "gpu": {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 9}}
    config = {"head_node_type": "head", "max_workers": 3, "available_node_types": kinds}
    assert launcher_nodes(config) == [Node(2), *[GPU_NODE] * 3]
    assert launcher_nodes({}) == []
