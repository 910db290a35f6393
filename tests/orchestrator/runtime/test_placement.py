import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.runtime.capacity import Capacity, Node
from orchestrator.runtime.placement import Placement, Share
from orchestrator.spec.resources import ResourceSettings
from widin.core.errors import InputError


def placement(*nodes, **resources):
    return Placement(Capacity(tuple(Node(*node) for node in nodes)), ResourceSettings(**resources))


def fits(nodes, share, count):
    """Places workers one at a time, as Ray would."""
    for cpus, gpu_count in nodes:
        gpus = [1.0] * gpu_count
        while count and cpus >= share.cpus:
            free = [at for at, left in enumerate(gpus) if left >= min(share.gpus, 1) - 1e-9]
            wanted = -int(-share.gpus // 1)
            if len(free) < wanted:
                break
            for at in free[:wanted]:
                gpus[at] -= min(share.gpus, 1)
            cpus, count = cpus - share.cpus, count - 1
    return count == 0


@settings(max_examples=200)
@given(
    nodes=st.lists(st.tuples(st.integers(0, 24), st.integers(0, 4)), min_size=1, max_size=4),
    cpus=st.none() | st.integers(1, 6),
    gpus=st.sampled_from([None, None, 0, 0.3, 0.5, 1, 2]),
    jobs=st.integers(1, 40),
    workers=st.integers(1, 4),
    heavy=st.booleans(),
)
def test_whatever_is_accepted_fits_on_the_cluster(nodes, cpus, gpus, jobs, workers, heavy):
    cluster = placement(*nodes, cpus_per_worker=cpus, gpus_per_worker=gpus)
    share, room = cluster.share(jobs, workers, heavy), cluster.at_once(workers, heavy)
    try:
        cluster.require(workers, heavy, "key")
    except InputError:
        assert not fits(nodes, share, workers) or (workers > 1 and share.gpus % 1)
    else:
        assert room >= 1
        assert fits(nodes, share, workers * min(jobs, room))


@pytest.mark.parametrize(
    ("node", "jobs", "workers", "heavy", "share", "room"),
    [
        ((2, 0), 1, 1, False, Share(2, 0), 2),
        ((2, 0), 12, 1, False, Share(1, 0), 2),
        ((2, 0), 12, 2, False, Share(1, 0), 1),
        ((64, 0), 1, 1, False, Share(8, 0), 64),
        ((16, 1), 12, 1, False, Share(4, 0.25), 4),
        ((16, 4), 4, 1, False, Share(4, 1), 16),
        ((16, 4), 6, 1, False, Share(2, 0.5), 16),
        ((16, 1), 12, 1, True, Share(16, 1), 1),
        ((96, 4), 1, 1, True, Share(24, 1), 4),
        ((96, 4), 1, 2, True, Share(24, 1), 2),
        ((64, 0), 1, 1, True, Share(8, 0), 64),
        ((16, 1), 1, 2, False, Share(8, 0), 8),
        ((16, 4), 1, 4, True, Share(4, 1), 1),
    ],
)
def test_default_shares(node, jobs, workers, heavy, share, room):
    assert placement(node).share(jobs, workers, heavy) == share
    assert placement(node).at_once(workers, heavy) == room


@pytest.mark.parametrize(
    ("cluster", "workers", "key"),
    [
        (placement((2, 0)), 3, "align.workers"),
        (placement((16, 1)), 2, "align.workers"),
        (placement((2, 0), gpus_per_worker=1), 1, "resources.gpus_per_worker"),
        (placement((2, 0), (2, 0), cpus_per_worker=3), 1, "resources.cpus_per_worker"),
    ],
)
def test_a_job_that_could_never_start_names_its_key(cluster, workers, key):
    with pytest.raises(InputError) as caught:
        cluster.require(workers, True, "align.workers")
    assert caught.value.key == key
