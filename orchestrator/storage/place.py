"""A place on a disk, NFS or S3. Every stored byte goes through here."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pyarrow import fs

from orchestrator.errors import StorageError
from widin.core.errors import InputError


@lru_cache
def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    if "://" not in root:
        return fs.LocalFileSystem(), root
    filesystem, path = fs.FileSystem.from_uri(root)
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

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below this folder, by relative path."""
        found = self._list(recursive=True)
        return {info.path[len(self.path) + 1 :]: info for info in found if info.is_file}

    def read(self) -> bytes:
        """Raises FileNotFoundError where there is no such file."""
        with self._doing("read"):
            while True:
                with self.filesystem.open_input_stream(self.path, compression=None) as stream:
                    version, content = stream.metadata(), bytes(stream.read())
                if self.local:
                    return content
                # An object that is replaced after it is opened comes cut or padded to its old size.
                # The metadata holds its ETag, which tells.
                with self.filesystem.open_input_stream(self.path, compression=None) as stream:
                    if stream.metadata() == version:
                        return content

    def write(self, content: bytes | str, *, replace: bool = True) -> None:
        """All or nothing. Without `replace`, raises FileExistsError (best effort on an object store)."""
        data = content.encode() if isinstance(content, str) else content
        with self._doing("write"):
            if self.local is not None:
                _write_atomically(self.local, data, replace)
                return
            if not replace and self.exists():
                raise FileExistsError(str(self))
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)

    def remove(self) -> None:
        with self._doing("remove"), suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def copy_to(self, destination: "Place") -> None:
        """Copies this folder's files."""
        for name in self.files():
            (destination / name).write((self / name).read())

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


def _write_atomically(path: Path, data: bytes, replace: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:  # To callers, that error means that an earlier write won.
        raise NotADirectoryError(f"{error.filename} is a file, not a folder") from error
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        if replace:
            draft.replace(path)
        else:
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
