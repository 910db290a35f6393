import dataclasses
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from tests.support.datasets import make_folders, picture, save
from widin.core.errors import InputError
from widin.data import DataConfig, build_index, inspection


@pytest.fixture
def root(tmp_path):
    return make_folders(tmp_path / "set", size=8)


def index_of(root, cache=None, progress=None, **keys):
    return build_index(DataConfig(**{"root": root, "source": "photo", **keys}), progress, cache)


def test_clutter_and_untidy_names_change_nothing(root, tmp_path):
    clean = index_of(root)
    for litter in (".DS_Store", "README.txt", "photo/cat/Thumbs.db", "photo/cat/._0.png", "photo/notes.txt"):
        (root / litter).write_text("litter")
    for hidden in ("__MACOSX/photo/cat", "photo/.ipynb_checkpoints", "photo/cat/.trash", "photo/cat/@eaDir"):
        save(picture("x", "y", 0), root / hidden / "0.png")
    (root / "photo/empty").mkdir()
    (root / "photo/cat/0.png").rename(root / "photo/cat/猫 (copy) #1.PNG")
    (root / "sketch/dog").rename(root / "sketch/D-O_G")
    for linked in ("photo/owl", "photo/dog/1.png"):
        (root / linked).symlink_to((root / linked).rename(tmp_path / linked.replace("/", "_")))
    (root / "photo/cat/loop").symlink_to(root)
    untidy = index_of(root)
    assert untidy.fingerprints() == clean.fingerprints()
    assert untidy.notes == ["Files that are not images, and were not used: 1 (notes.txt)."]


def test_unreadable_images_are_all_named_or_counted(root):
    (root / "photo/cat/0.png").write_bytes((root / "photo/cat/0.png").read_bytes()[:100])
    (root / "photo/dog/empty.jpg").touch()
    (root / "photo/dog/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (root / "sketch/owl/gone.png").symlink_to("nowhere")
    os.mkfifo(root / "sketch/owl/pipe.png")
    shutil.copy(root / "sketch/owl/0.png", root / "sketch/owl" / os.fsdecode(b"caf\xe9.png"))
    with pytest.raises(InputError, match=r"data\.skip_unreadable") as caught:
        index_of(root)
    for name in (
        "cat/0.png",
        "empty.jpg",
        "phone.HEIC",
        "gone.png (missing)",
        "pipe.png",
        "caf?.png (its name",
    ):
        assert name in str(caught.value)
    index = index_of(root, skip_unreadable=True)
    assert (index.skipped, len(index.table)) == (6, 71)


def test_target_classes_unknown_and_absent(root):
    (root / "sketch/dog").rename(root / "sketch/dogs")
    with pytest.raises(InputError, match=r"(?s)also has: dogs \(12 images\)\. It lacks: dog.*\{dogs: dog\}"):
        index_of(root)
    shutil.rmtree(root / "sketch/dogs")
    index = index_of(root)
    assert index.notes == ["Classes absent from the target 'sketch': dog."]
    assert set(index.select("sketch", "test").labels) == {0, 2}


@pytest.mark.parametrize(
    ("keys", "key", "words"),
    [
        ({"source": None}, "data.source", "photo, sketch"),
        ({"source": "phto"}, "data.source", "Did you mean 'photo'"),
        ({"targets": ["sketches"]}, "data.targets", "Did you mean 'sketch'"),
        ({"targets": ["Photo"]}, "data.targets", "is the source"),
        ({"max_object_size": 0.2}, "data.max_object_size", "no boxes"),
        ({"class_names": {"cats": "x"}}, "data.class_names", "Did you mean 'cat'"),
        ({"layout": "cub"}, "data.root", "classes.txt"),
        ({"layout": "lists"}, "data.lists", "no lists"),
        ({"layout": "waterbirds"}, "data.root", "metadata.csv"),
        ({"layout": "manifest"}, "data.root", "manifest.csv"),
        ({"layout": "parquet"}, "data.root", "no .parquet"),
        ({"layout": "imagenet_s"}, "data.root", "validation"),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(root, keys, key, words):
    with pytest.raises(InputError, match=words) as caught:
        index_of(root, **keys)
    assert caught.value.key == key


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"layout": "folder"}, "Did you mean 'folders'"),
        ({"dataset": "waterbird"}, "Did you mean 'waterbirds'"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "nothing to train on"),
        ({"official_train": True}, "belongs to layout waterbirds"),
    ],
)
def test_bad_settings(keys, words):
    with pytest.raises(ValidationError, match=words):
        DataConfig(**keys)


def test_a_missing_set_says_how_to_get_it_and_root_overrides(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"{tmp_path}/data/pacs. Run `widin-orch download pacs`"):
        build_index(DataConfig(dataset="pacs"))
    monkeypatch.setenv("WIDIN_DATA", "other")
    with pytest.raises(InputError, match=f"class folders in {tmp_path}/other/imagenet-a"):
        build_index(DataConfig(dataset="imagenet-a"))
    with pytest.raises(InputError, match="Did you mean 'set'"):
        index_of(tmp_path / "sett")
    assert index_of(root, dataset="pacs").root == root


def test_each_domain_is_fingerprinted_apart(root):
    before = index_of(root)
    save(picture("new", "new", 0), root / "sketch/cat/0.png")
    after = index_of(root).fingerprints()
    assert [after[name] == before.fingerprints()[name] for name in ("photo", "sketch")] == [True, False]
    assert index_of(root, split_seed=1).fingerprints()["photo"] != after["photo"]


def test_labels_are_in_the_index_fingerprint_and_not_in_the_pictures(root):
    index = index_of(root)
    labels = pa.array((index.table["label"].to_numpy() + 1) % 3)
    table = index.table.set_column(index.table.column_names.index("label"), "label", labels)
    shuffled = dataclasses.replace(index, table=table)
    assert shuffled.fingerprints()["photo"] != index.fingerprints()["photo"]
    assert shuffled.select("photo", "val").fingerprint == index.select("photo", "val").fingerprint


def test_an_evaluation_only_set_has_empty_training_splits(root):
    index = index_of(root, test_fraction=1, val_fraction=0)
    assert index.counts()["photo"] == {"train": 0, "val": 0, "test": 36}
    empty = index.select("photo", "train")
    assert (len(empty.take([])), empty.paths, empty.files(), empty.labels.dtype) == (0, [], [], np.int64)


def test_a_long_tail_cuts_training_alone(root):
    whole, cut = index_of(root), index_of(root, long_tail=4)
    assert sorted(np.bincount(cut.select("photo", "train").labels)) == [2, 4, 8]
    for split in ("val", "test"):
        assert cut.select("photo", split).digests == whole.select("photo", split).digests


def test_the_cache_spares_only_unchanged_files(root, tmp_path, monkeypatch):
    opened, examine, cache = [], inspection._examine, tmp_path / "cache"
    monkeypatch.setattr(inspection, "_SETTLED_NS", 0)
    monkeypatch.setattr(inspection, "_examine", lambda *given: opened.append(1) or examine(*given))

    def start(folder=cache):
        opened.clear()
        return index_of(root, folder).fingerprints(), len(opened)

    first, count = start()
    assert (count, start()) == (72, (first, 0))
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:50] + b"damage" + file.read_bytes()[56:])
    assert start() == (first, 72)
    assert start(root / "photo/cat/0.png/unwritable") == (first, 72)

    changed = root / "photo/cat/0.png"
    status = changed.stat()
    changed.write_bytes((root / "sketch/cat/0.png").read_bytes().ljust(status.st_size)[: status.st_size])
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    fingerprints, count = start()
    assert (count, fingerprints["photo"] != first["photo"]) == (1, True)


def test_progress_counts_every_image(root):
    calls = []
    index_of(root, progress=lambda done, total: calls.append((done, total)))
    assert calls == [(36, 72), (72, 72)]


def test_importing_is_light():
    code = "import sys, widin.data; print({'torch', 'sklearn', 'matplotlib', 'pooch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
