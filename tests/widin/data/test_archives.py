"""A zip or tar file as `data.root`."""

import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.datasets import index_of, make_dataset, make_folders, stand_ins, write_lines
from widin.core.errors import InputError
from widin.data import archives


def packed(folder, kind="zip", wrapped=True):
    inside = (folder.parent, folder.name) if wrapped else (folder,)
    return Path(shutil.make_archive(folder.with_name("packed"), kind, *inside))


@pytest.mark.parametrize(("kind", "wrapped"), [("zip", True), ("zip", False), ("gztar", True)])
@pytest.mark.parametrize(("name", "keys"), [("pacs", {"source": "photo"}), ("cub", {"layout": "cub"})])
def test_an_archive_gives_what_its_folder_gives(tmp_path, kind, wrapped, name, keys):
    folder = make_dataset(name, tmp_path)
    plain, zipped = index_of(folder, **keys), index_of(packed(folder, kind, wrapped), **keys)
    assert zipped.fingerprints() == plain.fingerprints()


def test_another_machine_needs_only_the_archive(tmp_path, monkeypatch):
    archive = packed(make_folders(tmp_path / "set", size=4))
    images = index_of(archive, source="photo").select("photo", "val")
    first, sent = images[0].tobytes(), pickle.dumps(images.without_annotations())
    shutil.rmtree(archives._cache())
    monkeypatch.setattr(archives, "user_cache_path", lambda name: tmp_path / "another cache")
    received = pickle.loads(sent)
    assert (received.files(), received[0].tobytes()) == ([archive], first)


def test_an_archive_is_unpacked_once_for_each_version(tmp_path, monkeypatch):
    calls, unpack = [], archives.unpack
    monkeypatch.setattr(archives, "unpack", lambda *given: calls.append(1) or unpack(*given))
    folder = make_folders(tmp_path / "set", ["photo"], size=4)
    archive = packed(folder)
    assert [len(index_of(archive).table) for _ in range(2)] == [36, 36]
    old = archives.on_disk(archive)
    stand_ins(folder, ["photo/cat/new.png"])
    assert (len(index_of(packed(folder)).table), len(calls), old.exists()) == (37, 2, False)


def test_a_table_in_or_beside_an_archive(tmp_path):
    stand_ins(tmp_path / "set", [f"{n}.png" for n in range(6)])
    table = write_lines(tmp_path / "set/t.csv", ["id,label", *(f"{n},{n % 2}" for n in range(6))])
    inside = packed(tmp_path / "set").rename(tmp_path / "with.zip")
    beside = table.rename(tmp_path / "t.csv")
    alone = packed(tmp_path / "set")
    indexes = [index_of(inside), index_of(inside / "t.csv"), index_of(alone), index_of(beside, images=alone)]
    assert [len(index.table) for index in indexes] == [6] * 4
    assert f"{inside}/t.csv" in indexes[0].notes[0]


def test_names_from_windows_and_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        for name in ("set\\cafXX\\1.ppm", "set\\tea\\1.ppm", "__MACOSX/set/._tea", "README.md"):
            zipped.writestr(name, b"P6 1 1 255\n" + bytes([len(name)] * 3))
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"XX", "é".encode()))
    assert index_of(tmp_path / "a.zip").classes == ["café", "tea"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "outside") for name in ("up.zip", "up.tar", "link.tar")),
        *((name, "times its size") for name in ("bomb.zip", "bomb.tar.gz")),
        ("cut.zip", "not a zip file"),
        ("cut.tar.gz", "Cannot unpack"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, monkeypatch, name, cause):
    monkeypatch.setattr(archives, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    file, member = tmp_path / name, "../../escaped.png" if "up" in name else "a/1.png"
    content = bytes(1_000_000 if "bomb" in name else 10)
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
            zipped.writestr(member, content)
    else:
        header = tarfile.TarInfo(member)
        if "link" in name:
            header.type, header.linkname = tarfile.SYMTYPE, "../../../../link.tar"
        else:
            header.size = len(content)
        with tarfile.open(file, "w:gz" if name.endswith("gz") else "w") as tar:
            tar.addfile(header, io.BytesIO(content))
    if "cut" in name:
        file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(InputError, match=cause):
        index_of(file)
    assert not list(tmp_path.rglob("*.png"))
