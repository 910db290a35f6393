# ruff: noqa: F811
import errno
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product

import pytest

from benchmarks.support.s3_server import relayed
from orchestrator.errors import StorageError
from orchestrator.storage import place as place_module
from orchestrator.storage.lease import holder, leased
from orchestrator.storage.place import Place
from tests.support.s3 import counted, s3, storage  # noqa: F401
from widin.core.errors import InputError


@pytest.mark.parametrize("content", [b"", b"\x00\xff", b"x" * 11_000_000], ids=["empty", "binary", "large"])
def test_what_is_written_is_read(storage, content):
    (storage / "a/b.gz").write(content)
    assert (storage / "a/b.gz").read() == content


@pytest.mark.parametrize("name", ["two words", "café 鳥", "50%25+#?", "it's"])
def test_names_stay_as_typed(storage, name):
    (storage / name / name).write(name)
    assert [child.name for child in storage.children()] == [name]
    assert list(storage.files()) == [f"{name}/{name}"]
    assert (storage / name / name).read().decode() == name


def test_a_missing_place_is_empty(storage):
    missing = storage / "missing"
    assert not missing.exists()
    assert missing.children() == []
    assert missing.files() == {}
    missing.remove()
    with pytest.raises(FileNotFoundError):
        missing.read()


class Overtaken:
    """A real file system, where a write of `versions` lands after each open and after each read."""

    def __init__(self, place, versions):
        self.real, self.path, self.versions = place.filesystem, place.path, list(versions)

    def __getattr__(self, name):
        return getattr(self.real, name)

    @contextmanager
    def open_input_file(self, path):
        with self.real.open_input_file(path) as stream:
            self.write_next()
            yield stream
        self.write_next()

    def write_next(self):
        if self.versions:
            with self.real.open_output_stream(self.path) as stream:
                stream.write(self.versions.pop(0))


@pytest.mark.slow
@pytest.mark.parametrize("sizes", list(product((3, 5, 8), repeat=2)), ids=str)
def test_an_object_that_is_replaced_during_a_read_comes_whole(s3, monkeypatch, sizes):
    place = Place.parse(s3.uri("replaced")) / "file"
    versions = [b"a" * 5, b"b" * sizes[0], b"c" * sizes[1]]
    place.write(versions[0])
    overtaken = Overtaken(place, versions[1:])
    monkeypatch.setattr(Place, "filesystem", overtaken)
    assert place.read() in versions
    assert overtaken.versions == []


@pytest.mark.slow
def test_an_object_that_is_removed_during_a_read_is_missing(s3, monkeypatch):
    place = Place.parse(s3.uri("removed")) / "file"
    place.write("short")
    overtaken = Overtaken(place, [])
    overtaken.write_next = lambda: overtaken.real.delete_file(place.path)
    monkeypatch.setattr(Place, "filesystem", overtaken)
    with pytest.raises(FileNotFoundError):
        place.read()


def test_a_write_replaces_unless_told_not_to(storage):
    place = storage / "file"
    place.write("one", replace=False)
    place.write("two")
    with pytest.raises(FileExistsError):
        place.write("three", replace=False)
    assert place.read() == b"two"
    assert list(storage.files()) == ["file"]


@pytest.mark.parametrize("refusal", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS], ids=errno.errorcode.get)
def test_without_hard_links_one_of_many_writers_still_wins(tmp_path, monkeypatch, refusal):
    def link(*_):
        raise OSError(refusal, os.strerror(refusal))

    def wins(number):
        try:
            (storage / "file").write(str(number), replace=False)
        except FileExistsError:
            return False
        return True

    monkeypatch.setattr(os, "link", link)
    storage = Place.parse(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(wins, range(8)))
    assert won.count(True) == 1
    assert {name: (storage / name).read() for name in storage.files()} == {"file": b"%d" % won.index(True)}
    with leased(storage / "lease.json"):
        assert holder(storage / "lease.json")


def test_folders_leave_out_stray_files(storage):
    for name in ("auto/sweep.json", "auto.zip"):
        (storage / name).write(name)
    assert storage.folders() == [storage / "auto"]
    assert (storage / "auto.zip/trials").children() == []
    with pytest.raises(FileNotFoundError):
        (storage / "auto.zip/sweep.json").read()


@pytest.mark.slow
def test_a_small_object_takes_one_request_to_write_and_two_to_read(counted):
    storage, requests = counted
    (storage / "file").write("content")
    assert (storage / "file").read() == b"content"
    assert [request.split()[0] for request in requests] == ["PUT", "HEAD", "GET"]


@pytest.mark.slow
def test_a_large_object_is_read_in_a_few_requests(counted, tmp_path, monkeypatch):
    (storage, requests), content = counted, random.Random(0).randbytes(64 * 2**20 - 5)
    monkeypatch.setattr(place_module, "UPLOAD_BYTES", 25 * 2**20)
    (storage / "file").write([content[:9], memoryview(content)[9:]])
    requests.clear()
    with (tmp_path / "copy").open("wb") as copy:
        (storage / "file").download(copy)
    assert len(requests) == 9
    assert (tmp_path / "copy").read_bytes() == (storage / "file").read() == content
    assert len(requests) == 9 + 3


def test_removing_a_folder_spares_one_whose_name_starts_alike(storage):
    for name in ("head-1/a", "head-1/deep/b", "head-12/a"):
        (storage / name).write(name)
    (storage / "head-1").remove()
    assert list(storage.files()) == ["head-12/a"]
    assert [child.name for child in storage.children()] == ["head-12"]


def test_a_folder_is_copied_to_a_disk_and_back(storage, tmp_path):
    (storage / "model/deep/weights").write("w")
    (storage / "model").copy_to(Place.parse(tmp_path / "copy"))
    Place.parse(tmp_path / "copy").copy_to(storage / "again")
    assert (storage / "again/deep/weights").read() == b"w"
    assert (storage / "again").files()["deep/weights"].size == 1


def test_a_place_survives_pickling_and_printing(storage):
    place = storage / "sweeps/one/file"
    place.write("content")
    assert pickle.loads(pickle.dumps(place)).read() == b"content"
    assert (Place.parse(str(storage / "sweeps/one")) / "file").read() == b"content"


def test_a_write_that_runs_out_of_room_keeps_the_old_content(tmp_path):
    (tmp_path / "record").write_text("old")
    code = (
        f"from orchestrator.storage.place import Place; Place({str(tmp_path / 'record')!r}).write('x' * 9999)"
    )
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert "StorageError: Cannot write" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"record": "old"}


def test_a_file_in_the_way_is_not_mistaken_for_an_earlier_write(tmp_path):
    (tmp_path / "runs").write_text("a file")
    with pytest.raises(StorageError, match="Cannot write"):
        (Place.parse(tmp_path) / "runs/lease.json").write("claim", replace=False)


def test_a_file_uri_is_a_folder(tmp_path):
    assert Place.parse(tmp_path.as_uri()).local == tmp_path


def test_an_unknown_scheme_is_refused():
    with pytest.raises(InputError, match="Cannot use"):
        Place.parse("nosuch://bucket/runs")


@pytest.mark.parametrize("secret", ["hunter2", "hun/ter2"])
def test_credentials_in_a_uri_are_refused_and_not_repeated(secret):
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID") as caught:
        Place.parse(f"s3://key:{secret}@bucket/runs?endpoint_override=127.0.0.1:1&region=us-east-1")
    assert secret not in str(caught.value)


@pytest.mark.slow
def test_a_wrong_key_is_an_error_and_not_an_empty_storage(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    place = Place.parse(s3.uri("wrong-key")) / "file"
    for action in (place.read, place.children, place.exists, lambda: place.write("x")):
        with pytest.raises(StorageError):
            action()


def test_a_stop_in_the_middle_of_a_write_leaves_no_part_of_it(storage, request):
    # A shell's background job starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    class Pieces(list):
        def __iter__(self):
            yield b"new "
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.Event().wait(0.2)
            yield b"and whole"

    (storage / "file").write("old")
    with pytest.raises(KeyboardInterrupt):
        (storage / "file").write(Pieces())
    assert (storage / "file").read() in (b"old", b"new and whole")


@pytest.mark.slow
def test_a_request_that_s3_throttles_is_made_again(s3):
    throttled = set()

    def the_first_time(request):
        return request not in throttled and not throttled.add(request)

    with relayed(s3, 0, the_first_time) as (server, _):
        folder = Place.parse(server.uri("throttled"))
        (folder / "progress.json").write("{}")
        assert ((folder / "progress.json").read(), [*folder.files()]) == (b"{}", ["progress.json"])
    assert {request.split()[0] for request in throttled} >= {"PUT", "GET", "HEAD"}
