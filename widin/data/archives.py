"""Zip and tar files: unpacking one safely, and reading one as if it were a folder."""

import hashlib
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from widin.core.errors import InputError
from widin.data.advice import set_option
from widin.data.files import PAPERWORK, is_clutter
from widin.data.listing import SPLIT_NAMES

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 5_000_000
MAX_GROWTH, ALWAYS_ALLOWED_BYTES = 100, 256 << 20
# Among these, RuntimeError is a zip file with a password or an unknown compression.
_DAMAGE = (EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def unpack(file: Path, folder: Path, zip_encoding: str | None = None) -> None:
    """Raises ValueError where the archive is at fault, and OSError where the disk is."""
    folder.mkdir()
    limits = _Limits(file, folder)
    try:
        if file.suffix.lower() == ".zip":
            _unzip(file, folder, limits, zip_encoding)
        else:
            _untar(file, folder, limits)
    except _DAMAGE as error:
        raise ValueError(str(error).splitlines()[0].rstrip(":")) from error
    for first, *others in limits.spellings.values():
        if twin := next((name for name in others if (folder / name).samefile(folder / first)), None):
            raise OSError(f"its folders {first} and {twin} differ only in case, and this disk merges them")


def inside(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
        raise ValueError(f"the archive would write outside its folder, to {name}")
    return folder / name


def on_disk(path: Path, zip_encoding: str | None = None) -> Path:
    """Where this machine has `path`, which may be an archive or lead into one, as `set.zip/labels.csv` does.

    Each machine unpacks into its own cache, so that a cluster needs to share only the archive, read-only.
    """
    archive = archive_in(path)
    return _unpacked(archive, zip_encoding) / path.relative_to(archive) if archive else path


def as_given(path: Path) -> Path:
    """The reverse of `on_disk`: a path that means the same on every machine."""
    if not path.is_relative_to(_cache()):
        return path
    home, _version, *rest = path.relative_to(_cache()).parts
    return Path(os.fsdecode((_cache() / home / "archive").read_bytes()), *rest)


def archive_in(path: Path) -> Path | None:
    named = (place for place in (path, *path.parents) if place.name.lower().endswith(ARCHIVE_SUFFIXES))
    return next(filter(Path.is_file, named), None)


class _Limits:
    """Counts members by their headers, before their bytes are written."""

    def __init__(self, file: Path, folder: Path) -> None:
        self._allowed = max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * file.stat().st_size)
        self._free = shutil.disk_usage(folder).free
        self._members = self._bytes = 0
        self.spellings: dict[str, dict[str, None]] = {}
        """Of each folder's name, in any case."""

    def admit(self, name: str, size: int) -> None:
        folder = name.rpartition("/")[0]
        self.spellings.setdefault(folder.casefold(), {})[folder] = None
        self._members += 1
        self._bytes += size
        if self._members > MAX_MEMBERS:
            raise ValueError(f"it holds over {MAX_MEMBERS:,} files, the limit")
        if self._bytes > self._allowed:
            raise ValueError(f"it would grow to over {MAX_GROWTH} times its size, the limit")
        if self._bytes > self._free:
            raise OSError(f"it needs more than the {self._free:,} bytes that are free")


def _unzip(file: Path, folder: Path, limits: _Limits, encoding: str | None) -> None:
    # This is for the names that are not marked as UTF-8. macOS writes UTF-8 without saying so.
    with zipfile.ZipFile(file, metadata_encoding=encoding or "utf-8") as zipped:
        for member in zipped.infolist():
            member.filename = member.filename.replace("\\", "/")
            inside(folder, member.filename)
            limits.admit(member.filename, member.file_size)
        zipped.extractall(folder, zipped.infolist())


def _untar(file: Path, folder: Path, limits: _Limits) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise OSError("unpacking a tar file safely needs Python 3.11.4 or later")

    def admitted(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in tar:
            limits.admit(member.name, member.size)
            yield member

    with tarfile.open(file) as tar:
        tar.extractall(folder, admitted(tar), filter="data")


def _cache() -> Path:
    return user_cache_path("widin-orch") / "archives"


def _unpacked(archive: Path, zip_encoding: str | None) -> Path:
    name, status = os.fsencode(archive.absolute()), archive.stat()
    home = _cache() / hashlib.sha256(name).hexdigest()[:24]
    folder = home / f"{status.st_size}-{status.st_mtime_ns}-{zip_encoding or 'utf-8'}"
    if folder.is_dir():
        return folder
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if not folder.is_dir():
                for stale in filter(Path.is_dir, home.iterdir()):  # an older version, or a killed attempt
                    shutil.rmtree(stale)
                (home / "archive").write_bytes(name)
                with tempfile.TemporaryDirectory(dir=home) as scratch:
                    unpack(archive, Path(scratch, "files"), zip_encoding)
                    _unwrapped(Path(scratch, "files")).rename(folder)
    except UnicodeDecodeError as error:
        raise InputError(
            f"The names in {archive} are not in the encoding {error.encoding}. Windows writes them in that of its "
            f"language. Name it, as in {set_option('data.zip_encoding', 'gbk')} for simplified Chinese. Others are "
            "cp950 (traditional Chinese), cp932 (Japanese), cp949 (Korean), cp866 (Russian) and cp850 (western).",
            key="data.zip_encoding",
        ) from None
    except ValueError as error:
        raise InputError(
            f"Cannot unpack {archive}: {error}. Fetch it again or, if you trust it, unpack it yourself.",
            key="data.root",
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot unpack {archive} into {_cache()}: {error}. Unpack it yourself, and name its folder.",
            key="data.root",
        ) from None
    return folder


def _unwrapped(folder: Path) -> Path:
    """The folder that was packed, since most archives wrap their contents in it."""
    while True:
        contents = [
            path for path in folder.iterdir() if not is_clutter(path.name) and not _is_paperwork(path)
        ]
        if len(contents) != 1 or contents[0].name.lower() in SPLIT_NAMES:
            return folder
        if contents[0].is_symlink() or not contents[0].is_dir():
            return folder
        folder = contents[0]


def _is_paperwork(path: Path) -> bool:
    """CUB's archive has an attributes.txt beside its one folder."""
    return bool(PAPERWORK.match(path.name) or path.name == "attributes.txt") and path.is_file()
