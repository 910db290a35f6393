"""Downloading into a folder that exists already. The archive is made here, and nothing is fetched."""

import tarfile
from pathlib import Path

import pytest

from tests.support.datasets import make_dataset, picture, write_hub_parquet
from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.data import download as downloading
from widin.data.catalogue import folder_of
from widin.data.download import DownloadError, download

IMAGES = {"cub": 72, "waterbirds": 48, "pacs": 12}


@pytest.fixture(autouse=True)
def fetched(tmp_path, monkeypatch):
    """The addresses asked for."""
    urls = []

    def fetch(part, downloads, progress):
        urls.append(part.url)
        file = downloads / part.url.rpartition("/")[2]
        if file.suffix == ".parquet":
            return write_hub_parquet(file, [(picture(n % 2, "", n), n % 2, "photo") for n in range(12)], "ab")
        with tarfile.open(file, "w") as tar:
            name = "cub" if "CUB" in file.name else "waterbirds"
            tar.add(make_dataset(name, tmp_path / "original"), part.inside)
        return file

    monkeypatch.setenv("WIDIN_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(downloading, "_fetch", fetch)
    (tmp_path / "data").mkdir()
    return urls


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.parametrize("state", ["absent", "empty", "link", "dangling link", ".DS_Store", "archive.tgz"])
def test_whatever_the_folder_holds_the_set_arrives_once(tmp_path, fetched, name, state):
    root = folder_of(name)
    if "link" in state:
        root.symlink_to(tmp_path / "big")
    if state not in ("absent", "dangling link"):
        root.resolve().mkdir()
    if "." in state:
        (root / state).write_text("mine")
    with pytest.raises(InputError, match=f"widin-orch download {name}"):
        build_index(DataConfig(dataset=name))
    assert download(name) == download(name) == root
    assert (len(fetched), root.is_symlink()) == (1, "link" in state)
    assert len(build_index(DataConfig(dataset=name)).table) == IMAGES[name]
    assert "." not in state or (root / state).read_text() == "mine"
    assert not list(tmp_path.rglob(".unpacking-*"))


def test_part_of_a_set_is_refused_before_anything_is_fetched(tmp_path, fetched):
    (make_dataset("cub", tmp_path / "data") / "classes.txt").unlink()
    with pytest.raises(InputError, match=r"lacks classes\.txt\. Move it away"):
        download("cub")
    assert fetched == []


def test_nothing_is_overwritten():
    root = folder_of("cub")
    root.mkdir()
    (root / "bounding_boxes.txt").write_text("mine")
    with pytest.raises(DownloadError, match=r"already has bounding_boxes\.txt"):
        download("cub")
    assert {path.name: path.read_text() for path in root.iterdir()} == {"bounding_boxes.txt": "mine"}


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert folder_of("pacs", Path("~$x")) == tmp_path / "~$x/pacs"
