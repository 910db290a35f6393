"""A place on a disk, NFS or S3. Every stored byte goes through here."""

import errno
import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TypeVar

from pyarrow import NativeFile, fs

from orchestrator.errors import StorageError
from widin.core.errors import InputError
from widin.core.signals import uninterrupted

REQUESTS_AT_ONCE = 16
RANGE_BYTES, RANGES_AT_ONCE = 8 * 2**20, 8
UPLOAD_BYTES = 128 * 2**20
"""The most that waits in memory to be sent to an object store."""
S3_ATTEMPTS = 6
"""For a request that is throttled or fails in passing. The waits between them add up to 31 s at most."""
NO_HARD_LINKS = {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}

Item = TypeVar("Item")
Result = TypeVar("Result")
Piece = bytes | memoryview

_background = ThreadPoolExecutor(REQUESTS_AT_ONCE, thread_name_prefix="discard")


def in_parallel(
    request: Callable[[Item], Result], items: Iterable[Item], at_once: int = REQUESTS_AT_ONCE
) -> list[Result]:
    """Overlaps the waits of requests to a storage. The results keep their order."""
    items = list(items)
    if len(items) < 2:
        return [request(item) for item in items]
    with ThreadPoolExecutor(at_once, thread_name_prefix="storage") as pool:
        return list(pool.map(request, items))


@lru_cache
def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    if "://" not in root:
        return fs.LocalFileSystem(), root
    filesystem, path = fs.FileSystem.from_uri(root)
    if isinstance(filesystem, fs.S3FileSystem):
        # A URI cannot ask for retries. With a delayed open, a small object takes one request, and not three.
        _, (options,) = filesystem.__reduce__()
        retries = fs.AwsStandardS3RetryStrategy(S3_ATTEMPTS)
        filesystem = fs.S3FileSystem(**options | {"retry_strategy": retries, "allow_delayed_open": True})
    return filesystem, path


@dataclass(frozen=True)
class Place:
    """A file or folder under a root, which is an absolute path or a URI. Cheap to pickle."""

    root: str
    parts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, location: str | Path) -> "Place":
        text = str(location)
        if "://" not in text:
            return cls(str(Path(os.path.expanduser(text)).resolve()))
        if "@" in text.partition("://")[2].partition("?")[0]:
            raise InputError(
                "The storage URI holds credentials, which would reach logs and records. "
                "Give them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        try:
            filesystem, path = _filesystem(text)
        except (ValueError, OSError) as error:
            raise InputError(f"Cannot use {text} as a storage: {error}") from error
        return cls(path if filesystem.type_name == "local" else text)

    def __truediv__(self, name: str) -> "Place":
        return Place(self.root, (*self.parts, *name.split("/")))

    def __str__(self) -> str:
        base, mark, options = self.root.partition("?") if "://" in self.root else (self.root, "", "")
        return "/".join((base.rstrip("/"), *self.parts)) + mark + options

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Place":
        if self.parts:
            return Place(self.root, self.parts[:-1])
        base, mark, options = self.root.partition("?") if "://" in self.root else (self.root, "", "")
        return Place((base.rstrip("/").rpartition("/")[0] or "/") + mark + options)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.root)[0]

    @property
    def path(self) -> str:
        return "/".join((_filesystem(self.root)[1].rstrip("/"), *self.parts))

    @property
    def local(self) -> Path | None:
        return None if "://" in self.root else Path(self.path)

    def exists(self) -> bool:
        with self._doing("reach"):
            return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def children(self) -> list["Place"]:
        return [self / name for name in sorted(info.base_name for info in self._list(recursive=False))]

    def folders(self) -> list["Place"]:
        """The children, less any stray files."""
        found = self._list(recursive=False)
        return [self / name for name in sorted(info.base_name for info in found if not info.is_file)]

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below this folder, by relative path."""
        found = self._list(recursive=True)
        return {info.path[len(self.path) + 1 :]: info for info in found if info.is_file}

    def read(self) -> bytes:
        """Raises FileNotFoundError where there is no such file."""
        with self._doing("read"):
            if self.local is not None:
                try:
                    return self.local.read_bytes()
                except NotADirectoryError as error:
                    raise FileNotFoundError(str(self)) from error
            while True:
                with self._opened() as file:
                    version, content = file.metadata(), _read_range(file, 0, file.size())
                # An object that is replaced after it is opened comes cut to its old size. Its ETag tells:
                # most are the content's MD5, and for the rest we ask whether it has changed.
                checksum = hashlib.md5(content, usedforsecurity=False).hexdigest()
                if checksum.encode() in version.get("ETag", b""):
                    return content
                with self._opened() as file:
                    if file.metadata() == version:
                        return content

    def download(self, copy: IO[bytes]) -> None:
        """For a large file that is never replaced: several ranges at once, and never all of it in memory."""
        with self._doing("read"), self._opened() as file:

            def fetch(start: int) -> None:
                left = memoryview(_read_range(file, start, RANGE_BYTES))
                while written := os.pwrite(copy.fileno(), left, start):
                    left, start = left[written:], start + written

            in_parallel(fetch, range(0, file.size(), RANGE_BYTES), RANGES_AT_ONCE)

    def write(self, content: bytes | str | Sequence[Piece], *, replace: bool = True) -> None:
        """All or nothing. Without `replace`, raises FileExistsError (best effort on an object store)."""
        data = content.encode() if isinstance(content, str) else content
        pieces: Sequence[Piece] = [data] if isinstance(data, bytes) else data
        with self._doing("write"):
            if self.local is not None:
                _write_atomically(self.local, pieces, replace)
            elif replace or not self._is_object():
                # A stream that is closed early commits what it has, and pyarrow cannot abort one.
                uninterrupted(lambda: self._upload(pieces))
            else:
                raise FileExistsError(str(self))

    def share(self, file: Path) -> None:
        """As `write`, for a file that never changes. A disk with hard links then holds it only once."""
        if self.local is not None:
            draft = self.local.with_name(f".{self.name}.{uuid.uuid4().hex}")
            try:
                self.local.parent.mkdir(parents=True, exist_ok=True)
                os.link(file, draft)
                draft.replace(self.local)
            except OSError:
                pass
            else:
                draft.unlink(missing_ok=True)  # It is left where the two were one file already.
                return
        self.write(file.read_bytes())

    def remove(self) -> None:
        with self._doing("remove"), suppress(FileNotFoundError):
            kind = self.filesystem.get_file_info(self.path).type
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind != fs.FileType.NotFound or self.local is not None:  # A dangling link is not found.
                self.filesystem.delete_file(self.path)

    def discard(self) -> None:
        """Removes a file that would do no harm if it stayed, without waiting for an object store."""
        if self.local is None:
            _background.submit(self.filesystem.delete_file, self.path)
            return
        with suppress(OSError):
            self.local.unlink()

    def copy_to(self, destination: "Place") -> None:
        """Copies this folder's files."""
        in_parallel(lambda name: (destination / name).write((self / name).read()), self.files())

    @contextmanager
    def _opened(self) -> Iterator[NativeFile]:
        with self.filesystem.open_input_file(self.path) as file:
            try:
                yield file
            except OSError as error:
                # Reading an object that was removed after it was opened fails with errors of many kinds.
                if self._is_object():
                    raise
                raise FileNotFoundError(str(self)) from error

    def _is_object(self) -> bool:
        """One request, where `exists` also looks for a folder."""
        with suppress(FileNotFoundError), self.filesystem.open_input_file(self.path):
            return True
        return False

    def _upload(self, pieces: Sequence[Piece]) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            for piece in (memoryview(given) for given in pieces):
                for start in range(0, len(piece), UPLOAD_BYTES):
                    if start:
                        stream.flush()
                    stream.write(piece[start : start + UPLOAD_BYTES])

    def _list(self, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._doing("list"):
            return list(self.filesystem.get_file_info(selector))

    @contextmanager
    def _doing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, FileExistsError):
            raise
        except OSError as error:
            raise StorageError(f"Cannot {verb} {self}: {error.strerror or error}") from error


def _read_range(file: NativeFile, start: int, size: int) -> bytes:
    """pyarrow does not try again where S3's refusal is longer than the bytes that it asked for."""
    for attempt in range(S3_ATTEMPTS - 1):
        try:
            return bytes(file.read_at(size, start))
        except OSError as error:
            if "Failed to flush response stream" not in str(error):
                raise
        time.sleep(0.05 * 2**attempt)
    return bytes(file.read_at(size, start))


def _write_atomically(path: Path, pieces: Sequence[Piece], replace: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:  # To callers, that error means that an earlier write won.
        raise NotADirectoryError(f"{error.filename} is a file, not a folder") from error
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as stream:
            stream.writelines(pieces)
        if replace:
            draft.replace(path)
        else:
            _publish_unless_taken(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _publish_unless_taken(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in NO_HARD_LINKS:
            raise
        # As on exFAT and many SMB and FUSE mounts. Readers may see the file empty for a moment.
        path.touch(exist_ok=False)
        draft.replace(path)
