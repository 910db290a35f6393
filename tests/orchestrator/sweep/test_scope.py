from orchestrator.sweep.scope import sampled


def test_a_sample_keeps_every_class_in_every_split_and_grows_by_adding(workshop):
    whole = workshop.index
    least, half = sampled(whole, 0.001), sampled(whole, 0.5)
    assert least.counts() == {"photo": {"train": 6, "val": 6, "test": 6}, "sketch": {"test": 6}}
    assert half.counts()["sketch"] == {"test": 21}
    digests = [set(one.table["digest"].to_pylist()) for one in (least, half, whole)]
    assert digests[0] < digests[1] < digests[2]
