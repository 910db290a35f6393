import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from threading import Barrier

import pytest
import torch
from safetensors.torch import save

from orchestrator.errors import StorageError
from orchestrator.stages import outputs
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import Journal, StageStore
from orchestrator.storage.place import Place
from tests.support.workshop import CPU, pipeline_in
from widin.core.errors import InputError
from widin.core.stage import Stage


@pytest.fixture
def runs():
    return []


@pytest.fixture
def doubling(runs):
    return Stage("double", 1, lambda context, x: runs.append(x) or {"x": torch.full((100,), 2.0 * x)})


def as_in_a_new_process():
    outputs._small_mapping.cache_clear()


def test_hundreds_of_small_outputs_are_each_fetched_once(tmp_path, doubling, monkeypatch):
    fetched, digest = [], outputs.file_digest
    monkeypatch.setattr(outputs, "file_digest", lambda path: fetched.append(path) or digest(path))
    pipeline = pipeline_in(tmp_path)
    for number in [*range(200)] * 2:
        assert pipeline.run(doubling, x=number)["x"][0] == 2 * number
    assert len(fetched) == 200


def test_a_stored_stage_is_not_run_again(tmp_path, doubling, runs):
    pipeline_in(tmp_path).run(doubling, x=1)
    outputs = pipeline_in(tmp_path).run_each(doubling, [{"x": 2}, {"x": 1}, {"x": 2}])
    assert [one["x"][0] for one in outputs] == [4, 2, 4]
    assert runs == [1, 2]


@pytest.mark.parametrize("file", ["*/output.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "empty", "flipped", "gone"])
def test_a_damaged_stage_is_computed_again(tmp_path, doubling, runs, file, damage):
    pipeline_in(tmp_path).run(doubling, x=1)
    as_in_a_new_process()
    (path,) = tmp_path.glob(f"stages/*/{file}")
    content = path.read_bytes()
    path.unlink()
    if damage != "gone":
        path.write_bytes({"cut": content[:-9], "empty": b"", "flipped": content[:-1] + b"\xff"}[damage])
    for _ in range(2):
        assert pipeline_in(tmp_path).run(doubling, x=1)["x"].tolist() == [2] * 100
    assert runs == [1, 1]


def test_a_stage_that_fails_stores_nothing(tmp_path):
    failing = Stage("failing", 1, lambda context: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pipeline_in(tmp_path).run(failing)
    assert StageStore(Place.parse(tmp_path)).get(failing.id({})) is None


def test_a_newer_format_is_refused_and_not_overwritten(tmp_path, doubling):
    pipeline_in(tmp_path).run(doubling, x=1)
    (path,) = tmp_path.glob("stages/*/manifest.json")
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="newer widin-orch"):
        pipeline_in(tmp_path).run(doubling, x=1)


def test_writers_that_finish_together_all_go_on_from_one_output(tmp_path):
    store, together = StageStore(Place.parse(tmp_path)), Barrier(4)

    def write(value):
        together.wait()
        store.put("key", {"x": torch.tensor([value])}, 0)
        return store.get("key")["x"].item()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write, range(4)))) == 1
    assert len(list(tmp_path.glob("stages/key/*/output.safetensors"))) == 1


def test_threads_that_need_one_stage_run_it_once(tmp_path, doubling, runs):
    together = Barrier(4)

    def need(_):
        together.wait()
        return pipeline_in(tmp_path).run(doubling, x=3).fingerprint

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(need, range(4)))) == 1
    assert runs == [3]


def test_views_and_tied_weights_are_stored(tmp_path):
    store, weight = StageStore(Place.parse(tmp_path)), torch.arange(6.0).view(2, 3).requires_grad_()
    tensors = {"weight": weight, "tied": weight, "row": weight[1], "turned": weight.T, "empty": weight[:0]}
    store.put("key", tensors, 0)
    torch.testing.assert_close(dict(store.get("key")), tensors)


@pytest.mark.parametrize("names", ["", "x", "zyxwvutsr", ["é/0", 'a"b', "鳥", "a\n", "10", "9", "B", "b"]])
def test_the_bytes_are_those_of_safetensors_so_that_digests_stay(names):
    kinds = [
        torch.int32,
        torch.float32,
        torch.bool,
        torch.bfloat16,
        torch.int64,
        torch.float16,
        torch.float64,
    ]
    shapes = [(2, 3), (), (0, 4), (1,), (3, 1, 2)]
    tensors = {
        name: (5 * torch.rand(shape, generator=torch.Generator().manual_seed(0))).to(kind)
        for name, kind, shape in zip(names, cycle(kinds), cycle(shapes))
    }
    assert b"".join(outputs.serialised(tensors)) == save(tensors)


def test_a_tensor_is_written_without_a_copy():
    x = torch.zeros(4, dtype=torch.uint8)
    _header, content = outputs.serialised({"x": x})
    x += 7
    assert bytes(content) == bytes([7] * 4)


def test_many_callers_read_each_manifest_once_and_side_by_side(tmp_path, doubling, monkeypatch):
    jobs, reads, read = [{"x": x} for x in range(8)], [], Place.read
    pipeline_in(tmp_path).run_each(doubling, jobs)
    store, overlapping = pickle.dumps(StageStore(Place.parse(tmp_path))), Barrier(len(jobs), timeout=30)

    def read_together(place):
        reads.append(place)
        overlapping.wait()
        return read(place)

    monkeypatch.setattr(Place, "read", read_together)
    with ThreadPoolExecutor(73) as pool:
        callers = [Pipeline(pickle.loads(store), InProcess(CPU), 60) for _ in range(73)]
        assert {len(one) for one in pool.map(lambda one: one.run_each(doubling, jobs), callers)} == {8}
    assert len(reads) == len(set(reads)) == len(jobs)


def test_an_output_travels_as_a_reference_and_its_loss_is_the_storages_fault(tmp_path):
    store = StageStore(Place.parse(tmp_path))
    store.put("key", {"x": torch.ones(100_000)}, 0)
    sent = pickle.dumps(store.get("key"))
    as_in_a_new_process()
    assert len(sent) < 1000
    assert pickle.loads(sent)["x"].sum() == 100_000
    store.folder("key").remove()
    as_in_a_new_process()
    with pytest.raises(StorageError, match="went missing"):
        pickle.loads(sent)["x"]


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_cut_checkpoint_is_ignored(tmp_path, kept):
    journal = Journal(Place.parse(tmp_path), 0)
    journal.offer(lambda: {"x": torch.ones(3)})
    assert journal.load()["x"].tolist() == [1, 1, 1]
    (tmp_path / "checkpoint").write_bytes((tmp_path / "checkpoint").read_bytes()[:kept])
    assert journal.load() is None


def test_checkpoints_wait_their_interval(tmp_path):
    store = StageStore(Place.parse(tmp_path))
    Journal(store.folder("key"), 3600).offer(lambda: {"x": torch.ones(1)})
    assert not (store.folder("key") / "checkpoint").exists()


def test_a_checkpoint_of_an_earlier_attempt_goes_when_the_stage_ends(tmp_path):
    resuming = Stage("resuming", 1, lambda context: context.checkpoints.load())
    folder = StageStore(Place.parse(tmp_path)).folder(resuming.id({}))
    (earlier := Journal(folder, 0)).offer(lambda: {"x": torch.ones(1)})
    earlier.wait()
    output = pipeline_in(tmp_path).run(resuming)
    assert output["x"] == 1
    assert sorted(folder.files()) == sorted(["manifest.json", "/".join(output.file.parts[-2:])])


def test_training_goes_on_while_its_checkpoint_is_written_and_does_not_change_it(tmp_path, monkeypatch):
    stepped, write, weights = threading.Event(), Place.write, torch.ones(3)
    monkeypatch.setattr(Place, "write", lambda place, pieces: stepped.wait(10) and write(place, pieces))
    (journal := Journal(Place.parse(tmp_path), 0)).offer(lambda: {"x": weights})
    weights += 1
    stepped.set()
    assert journal.load()["x"].tolist() == [1, 1, 1]


def test_a_checkpoint_that_cannot_be_written_stops_the_stage_at_the_next(tmp_path):
    (tmp_path / "file").touch()
    (journal := Journal(Place.parse(tmp_path / "file"), 0)).offer(lambda: {"x": torch.ones(1)})
    with pytest.raises(StorageError):
        journal.offer(lambda: {"x": torch.ones(1)})
