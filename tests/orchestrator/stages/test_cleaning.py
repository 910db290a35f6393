import pytest
import torch

from orchestrator.stages.cleaning import free, stage_uses
from orchestrator.stages.store import StageStore
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.support.sweeps import make_record, make_trial
from widin.core.errors import InputError
from widin.core.hashing import digest_of


def key_of(name):
    return f"{name.partition('-')[0]}-{digest_of(name)[:24]}"


NEEDED = {key_of("embed-shared"), key_of("head-complete"), key_of("word-pruned"), key_of("score-other")}


@pytest.fixture
def storage(tmp_path):
    storage = Place.parse(tmp_path)
    for key in (*NEEDED, key_of("head-unused")):
        StageStore(storage).put(key, {"x": torch.ones(10)}, 0)
    one, other = sweep(storage, "one"), sweep(storage, "other")
    one.write_record(make_record("one", state="complete", stages=[key_of("embed-shared")]))
    one.write_trial(make_trial(0, stages=[key_of("head-complete")]))
    one.write_trial(make_trial(1, "pruned", stages=[key_of("word-pruned")]))
    other.write_record(
        make_record("other", state="complete", stages=[key_of("embed-shared"), key_of("score-other")])
    )
    return storage


def sweep(storage, name):
    return SweepFolder(storage / "sweeps" / name)


def stages(storage):
    return {place.name for place in (storage / "stages").children()}


def size(storage):
    return sum(info.size for info in storage.files().values())


def test_only_what_no_sweep_needs_is_removed(storage):
    (storage / "stages" / key_of("head-complete") / "killed/output.safetensors").write(b"half")
    (storage / "stages" / key_of("word-killed") / "checkpoint").write(b"half")
    before = size(storage)
    assert free(storage) == before - size(storage) > 0
    assert stages(storage) == NEEDED
    assert all(StageStore(storage).get(key).file.exists() for key in NEEDED)
    assert not (storage / "stages" / key_of("head-complete") / "killed/output.safetensors").exists()
    assert free(storage) == 0


def test_deleting_a_sweep_frees_what_it_alone_needed(storage):
    assert {use.id: use.sweeps for use in stage_uses(storage)}[key_of("embed-shared")] == ["one", "other"]
    sweep(storage, "one").place.remove()
    free(storage)
    assert stages(storage) == {key_of("embed-shared"), key_of("score-other")}


@pytest.mark.parametrize("state", ["running", "interrupted", "failed"])
def test_an_unfinished_sweep_keeps_everything_and_its_checkpoints(storage, state):
    (storage / "stages" / key_of("word-killed") / "checkpoint").write(b"half")
    sweep(storage, "third").write_record(make_record("third", state=state))
    assert free(storage) == 0


@pytest.mark.parametrize("file", ["one/sweep.json", "one/trials/00001.json", "other/sweep.json"])
def test_a_sweep_with_a_damaged_record_keeps_everything(storage, file):
    (storage / "sweeps" / file).write("{")
    assert free(storage) == 0


def test_nothing_is_removed_while_a_sweep_runs(storage):
    with leased(sweep(storage, "new") / "lease.json"), pytest.raises(InputError, match="'new' is running"):
        free(storage)
    assert key_of("head-unused") in stages(storage)


@pytest.mark.parametrize("folder", ["sweeps/new", "studies/new"])
def test_it_is_refused_even_where_the_running_one_keeps_everything(storage, folder):
    sweep(storage, "fold").write_record(make_record("fold", state="running"))
    with leased(storage / folder / "lease.json"), pytest.raises(InputError, match="'new' is running"):
        free(storage)


def test_what_is_not_a_stage_is_left_alone(storage):
    strays = [
        "sweeps/auto.zip",
        "stages/backup.zip",
        f"stages/{key_of('a-file')}",
        "stages/my-notes/a",
        "listings/a",
        "listings/b/c.parquet",
    ]
    for name in strays:
        (storage / name).write("mine")
    assert free(storage) > 0
    assert set(strays) <= set(storage.files())
