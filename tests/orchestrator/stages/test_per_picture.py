import io
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest
import torch
from rich.console import Console

from orchestrator.console.display import Display
from orchestrator.stages import outputs
from orchestrator.stages.cleaning import free
from orchestrator.stages.per_picture import PictureStage
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.support.detectors import Drawn
from tests.support.sweeps import make_record
from tests.support.workshop import CPU, pipeline_in
from widin.core.errors import InputError
from widin.core.hashing import digest_of
from widin.core.pictures import Chained
from widin.core.stage import Stage
from widin.cropping import Cropped, resolve_detector
from widin.data import DataConfig, build_index
from widin.model.scoring import detections
from widin.model.towers import embed
from widin.restyle import Restyled


@dataclass
class Numbers:
    """Pictures that are only their numbers."""

    numbers: list

    @property
    def digests(self):
        return [digest_of(number) for number in self.numbers]

    @property
    def fingerprint(self):
        return digest_of(list(self.numbers))

    def __len__(self):
        return len(self.numbers)

    def take(self, positions):
        return Numbers([self.numbers[position] for position in positions])


class Embedder:
    """Gives a picture's number, and the size of its batch in place of the last bits that a batch can move."""

    def __init__(self, folder):
        self.folder, self.embedded, self.fails_at = folder, [], None
        self.stage = Stage("embed", 1, self.compute, per_picture=True)

    def compute(self, context, pictures, encoder):
        if self.fails_at in pictures.numbers:
            raise KeyboardInterrupt
        self.embedded += pictures.numbers
        return {
            "x": torch.tensor(pictures.numbers)[:, None],
            "batch": torch.full([len(pictures)], len(pictures)),
        }

    def __call__(self, *sets, encoder="one", pipeline=None):
        """As a new sweep would. Checks the rows, and leaves in `embedded` what this call computed."""
        self.embedded = []
        jobs = [{"pictures": Numbers(list(numbers)), "encoder": encoder} for numbers in sets]
        outputs = (pipeline or pipeline_in(self.folder)).run_each(self.stage, jobs)
        assert [output["x"][:, 0].tolist() for output in outputs] == [list(numbers) for numbers in sets]
        return outputs[0]

    def id(self, numbers):
        return self.stage.id({"pictures": Numbers(list(numbers)), "encoder": "one"})


@pytest.fixture
def embedder(tmp_path):
    return Embedder(tmp_path)


def test_five_pictures_added_to_a_thousand_are_all_that_is_embedded_and_counted(embedder, tmp_path):
    embedder(range(0, 2000, 2))
    added, said = [1, 501, 503, 1001, 1999], io.StringIO()
    pipeline = replace(pipeline_in(tmp_path), watch=Display(Console(file=said)).watching)
    embedder(sorted([*range(0, 2000, 2), *added]), pipeline=pipeline)
    assert embedder.embedded == added
    assert re.findall(r".*: done", said.getvalue()) == ["Embedding images (5): done"]


def test_whatever_sets_ask_each_picture_is_embedded_once(embedder):
    draw, seen = random.Random(0), set()
    for _ in range(12):
        sets = [draw.choices(range(900), k=draw.choice([1, 40, 128, 300])) for _ in range(draw.randint(1, 3))]
        stage = PictureStage(pipeline_in(embedder.folder).store, embedder.stage, {"encoder": "one"})
        assert stage.count_new(Numbers(sets[0])) == len(set(sets[0]) - seen)
        embedder(*sets)
        asked = {number for numbers in sets for number in numbers}
        assert sorted(embedder.embedded) == sorted(asked - seen)
        seen |= asked


def test_another_encoder_shares_nothing(embedder):
    embedder(range(5))
    embedder(range(1, 4), encoder="another")
    assert embedder.embedded == [1, 2, 3]


def test_a_set_keeps_its_digest_when_its_pictures_are_stored_again_with_other_bits(embedder, tmp_path):
    embedder(range(10))
    used = embedder(range(5, 15))
    embedder(range(20), pipeline=pipeline_in(tmp_path / "elsewhere"))
    Place.parse(tmp_path / "elsewhere").copy_to(Place.parse(tmp_path))
    assert embedder(range(4, 16))["batch"].tolist() == [20] * 12
    assert used["batch"].tolist() == [10] * 5 + [5] * 5
    assert embedder(range(5, 15)).fingerprint == used.fingerprint


def test_a_kill_keeps_finished_shards_for_any_set_and_changes_no_bit(embedder, tmp_path):
    embedder.fails_at = 299
    with pytest.raises(KeyboardInterrupt):
        embedder(range(300))
    embedder.fails_at = None
    embedder(range(100, 200))
    assert embedder.embedded == []
    resumed = embedder(range(300))
    assert embedder.embedded == list(range(256, 300))
    assert resumed.fingerprint == embedder(range(300), pipeline=pipeline_in(tmp_path / "other")).fingerprint


@pytest.mark.parametrize("size", [100, 300])
def test_what_the_first_release_stored_gives_the_same_digest_and_is_then_found_by_picture(
    embedder, tmp_path, size
):
    """It stored slices of 128 by position, joined with torch.cat, and no listing. One picture comes twice."""
    store, numbers = StageStore(Place.parse(tmp_path)), [*range(size - 1), 0]
    slices = [numbers[start : start + 128] for start in range(0, size, 128)]
    parts = [embedder.compute(None, Numbers(one), "one") for one in slices]
    for one, part in zip(slices, parts, strict=True):
        store.put(embedder.id(one), part, 0)
    store.put("joined", {name: torch.cat([part[name] for part in parts]) for name in parts[0]}, 0)
    assert embedder(numbers).fingerprint == store.get("joined").fingerprint
    assert embedder.embedded == []
    embedder([1000, *numbers])
    assert embedder.embedded == [1000]


@pytest.mark.parametrize("files", ["listings/*/*", "stages/*/*/output.safetensors"])
def test_damage_costs_work_and_never_gives_a_wrong_row(embedder, tmp_path, files):
    embedder(range(20))
    outputs._small_mapping.cache_clear()
    (path,) = tmp_path.glob(files)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()
    path.write_bytes(content)
    embedder(range(5, 10))
    assert embedder.embedded == list(range(5, 10))


def test_threads_that_ask_for_overlapping_sets_embed_each_picture_once(embedder, tmp_path):
    def ask(start):
        numbers = list(range(start, start + 200))
        output = pipeline_in(tmp_path).run(embedder.stage, pictures=Numbers(numbers), encoder="one")
        return output["x"][:, 0].tolist() == numbers

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(ask, [0, 0, 50, 128, 128, 200]))
    assert sorted(embedder.embedded) == list(range(400))


def test_a_set_holds_and_names_nothing_of_the_set_that_it_drew_on(embedder, tmp_path):
    embedder(range(300))
    pipeline = pipeline_in(tmp_path)
    output = embedder([7, 3], pipeline=pipeline)
    assert {name: len(rows) for name, rows in output.items()} == {"x": 2, "batch": 2}
    assert list(pipeline.used) == [embedder.id([7, 3])]


def test_a_trial_makes_no_request_for_a_set_that_its_process_has_seen(embedder, tmp_path, monkeypatch):
    store = StageStore(Place.parse(tmp_path))
    embedder(range(300), pipeline=Pipeline(store, InProcess(CPU), 60))
    for request in ("read", "write", "children"):
        monkeypatch.delattr(Place, request)
    monkeypatch.delattr(Numbers, "digests")
    embedder(range(300), pipeline=Pipeline(store, InProcess(CPU), 60))


def test_clean_frees_the_shards_and_unneeded_sets_and_pictures_are_still_found(embedder, tmp_path):
    storage, kept = Place.parse(tmp_path), embedder.id(range(300))
    embedder(range(300), range(300, 310))
    SweepFolder(storage / "sweeps/one").write_record(make_record("one", state="complete", stages=[kept]))
    before = sum(info.size for info in storage.files().values())
    assert free(storage) == before - sum(info.size for info in storage.files().values())
    assert [place.name for place in (storage / "stages").children()] == [kept]
    assert [path.name.partition(".")[0] for path in tmp_path.glob("listings/*/*")] == [kept]
    embedder(range(200, 302))
    assert embedder.embedded == [300, 301]


@pytest.mark.parametrize("kind", ["images", "views", "crops", "chained", "detections"])
def test_real_stages_compute_only_new_pictures_and_give_the_same_rows(workshop, tmp_path, kind):
    def ask(runner, seeds):
        pictures = Drawn([(16, 16)] * len(seeds), seeds)
        if kind == "detections":
            return detections(runner, resolve_detector(workshop.owlvit), ["a cat"], [pictures])[0]
        views = Restyled(pictures, ["blur"] * len(seeds), seed=0)
        crops = Cropped(pictures, torch.tensor([[0, 0, 8, 8], [4, 4, 16, 16]]).expand(len(seeds), 2, 4))
        groups = {"images": [pictures], "views": [views], "crops": [crops], "chained": [pictures, views]}
        return embed(runner, workshop.lab().tower, groups[kind])[0]

    said = io.StringIO()
    ask(pipeline_in(tmp_path), [1, 2, 3])
    found = ask(replace(pipeline_in(tmp_path), watch=Display(Console(file=said)).watching), [3, 9, 1])
    assert re.findall(r"\((\d+).*: done", said.getvalue()) == ["2" if kind in ("crops", "chained") else "1"]
    torch.testing.assert_close(dict(found), ask(workshop.memory, [3, 9, 1]), atol=1e-3, rtol=1e-3)


def test_views_and_crops_of_one_picture_are_told_apart():
    picture = Drawn([(16, 16)])
    views = [Restyled(picture, [family], seed) for family in ("blur", "noise") for seed in (0, 1)]
    crops = Cropped(picture, torch.tensor([[[0, 0, 8, 8], [0, 0, 8, 9]]]))
    chained = Chained([picture, *views, crops])
    assert len(set(chained.digests)) == len(chained) == 7
    assert chained.take([6, 5, 0]).digests == [chained.digests[at] for at in (6, 5, 0)]
    assert chained[6].size == (8, 9)


def test_a_file_that_changed_since_indexing_is_never_stored_under_its_old_digest(workshop, tmp_path):
    data = shutil.copytree(workshop.data, tmp_path / "data")
    images = build_index(DataConfig(root=data, source="photo")).of_sources("val")
    shutil.copy(data / "sketch/tench/0.png", changed := images.files()[1])
    with pytest.raises(InputError, match=f"{changed}: it has changed"):
        embed(pipeline_in(tmp_path / "runs"), workshop.lab().tower, [images])
    assert not [*tmp_path.glob("runs/stages/*/manifest.json")]
