"""Against a server on loopback. The catalogue's real addresses are never tried."""

import dataclasses
import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.datasets import make_dataset, picture, write_hub_parquet
from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.data.catalogue import CATALOGUE, Dataset, Part
from widin.data.download import DownloadError, download, without_checksum

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The served folder and its address."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.setenv("WIDIN_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def mirror(site, tmp_path, monkeypatch):
    """Serves a tiny copy of a set, packed as the real one is, and points the catalogue at it."""
    folder, address = site

    def serve(name):
        original, parts = make_dataset(name, tmp_path / "original"), []
        for part in CATALOGUE[name].parts:
            file = folder / part.url.rpartition("/")[2]
            if part.inside is None:
                shutil.copy(original / part.to, file)
            elif file.suffix == ".zip":
                shutil.make_archive(file.with_suffix(""), "zip", original, part.inside)
            elif file.suffix == ".parquet":
                rows = [(picture(n % 2, d, n), n % 2, d) for d in ("photo", "sketch") for n in range(14)]
                write_hub_parquet(file, rows, ["dog", "horse"])
            else:
                with tarfile.open(file, "w:gz") as tar:
                    tar.add(original / part.to, part.inside)
            checksum = part.checksum and f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
            parts.append(dataclasses.replace(part, url=f"{address}/{file.name}", checksum=checksum))
        monkeypatch.setitem(CATALOGUE, name, dataclasses.replace(CATALOGUE[name], parts=tuple(parts)))
        return original

    return serve


@pytest.mark.parametrize("name", ["cub", "domainnet", "domainnet-mini", "waterbirds", "inaturalist18"])
def test_a_downloaded_set_is_the_served_one(name, mirror, site):
    original, calls = mirror(name), []
    root = download(name, progress=lambda *call: calls.append(call))
    keys = {"dataset": name, **({"source": "real"} if name == "domainnet" else {})}
    served = build_index(DataConfig(root=original, **keys))
    assert build_index(DataConfig(**keys)).fingerprints() == served.fingerprints()
    assert set(calls) == {(file.name, *[file.stat().st_size] * 2) for file in site[0].iterdir()}
    shutil.rmtree(site[0])
    assert download(name) == root


def test_pacs_becomes_folders(mirror):
    mirror("pacs")
    download("pacs")
    index = build_index(DataConfig(dataset="pacs", source="photo"))
    assert index.classes == ["dog", "horse"]
    assert index.counts() == {"photo": {"train": 10, "val": 2, "test": 2}, "sketch": {"test": 14}}


def test_a_wrong_checksum_leaves_nothing(mirror, site, tmp_path):
    mirror("cub")
    with (site[0] / "CUB_200_2011.tgz").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(DownloadError, match="MD5 hash"):
        download("cub")
    assert [path.name for path in (tmp_path / "data").rglob("*")] == [".downloads"]


@pytest.mark.parametrize(
    ("name", "damage"), [("real.zip", "cut"), ("real.zip", "gone"), ("real_test_mini.txt", "page")]
)
def test_half_a_set_is_not_used_and_a_second_run_completes_it(mirror, site, name, damage):
    mirror("domainnet-mini")
    file = site[0] / name
    whole = file.read_bytes()
    file.unlink()
    if damage != "gone":
        file.write_bytes(whole[:-500] if damage == "cut" else b"<html>Sign in</html>")
    with pytest.raises(DownloadError, match=name):
        download("domainnet-mini")
    with pytest.raises(InputError, match=r"lacks real.*widin-orch download domainnet-mini"):
        build_index(DataConfig(dataset="domainnet-mini"))
    file.write_bytes(whole)
    (site[0] / "clipart.zip").unlink()
    download("domainnet-mini")
    assert build_index(DataConfig(dataset="domainnet-mini")).targets == ["clipart", "painting", "real"]


@pytest.mark.parametrize("name", ["bad.zip", "bad.tar", "link.tar"])
def test_an_archive_cannot_write_outside(site, tmp_path, monkeypatch, name):
    folder, address = site
    if name.endswith(".zip"):
        with zipfile.ZipFile(folder / name, "w") as zipped:
            zipped.writestr("set/../../../escaped", "")
    else:
        member = tarfile.TarInfo("set/../../../escaped" if name == "bad.tar" else "set/link")
        if name == "link.tar":
            member.type, member.linkname = tarfile.SYMTYPE, "../../../site"
        with tarfile.open(folder / name, "w") as tar:
            tar.addfile(member, io.BytesIO())
    monkeypatch.setitem(CATALOGUE, "bad", Dataset("Bad", "bad", {}, (Part(f"{address}/{name}", ".", "set"),)))
    with pytest.raises(DownloadError, match="outside"):
        download("bad")
    assert [path.name for path in (tmp_path / "data").rglob("*")] == [".downloads"]


def test_sets_with_no_address_say_what_to_do(tmp_path):
    with pytest.raises(InputError, match=f"image-net.org.*{tmp_path}/imagenet/val"):
        download("imagenet", tmp_path)
    with pytest.raises(InputError, match="Did you mean 'cub'"):
        download("CUB", tmp_path)
    assert (without_checksum("cub"), len(without_checksum("waterbirds"))) == ([], 1)


def test_a_python_that_cannot_unpack_safely_fetches_nothing(mirror, monkeypatch, tmp_path):
    mirror("cub")
    monkeypatch.delattr(tarfile, "data_filter")
    with pytest.raises(InputError, match=r"Python 3\.11\.4 or later"):
        download("cub")
    assert not (tmp_path / "data").exists()
