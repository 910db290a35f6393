"""The files that a plug-in's code reads. Like its source, they decide its results."""

import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from widin.core.hashing import file_digest

_NOT_DATA = (".py", ".pyc", ".so")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", sysconfig.get_path("stdlib"))
_LIBRARIES = {"site-packages", "dist-packages"}

_read: ContextVar[set[str] | None] = ContextVar("read", default=None)
_consulted: ContextVar[set[str] | None] = ContextVar("consulted", default=None)
# By plug-in, for as long as it is imported: it may keep what it read for a later stage.
_digests: defaultdict[str, dict[str, str]] = defaultdict(dict)
_written: set[str] = set()


@contextmanager
def watched(plugin: str, home: Path) -> Iterator[None]:
    """For whenever a plug-in's code runs. `plugin` is its fingerprint, and `home` the folder of its file."""
    _listen()
    if (consulted := _consulted.get()) is not None:
        consulted.add(plugin)
    token = _read.set(read := set[str]())
    try:
        yield
    finally:
        _read.reset(token)
        for file in read:
            if _is_data(Path(file), home) and (digest := _digest(file)):
                _digests[plugin].setdefault(file, digest)


@contextmanager
def recorded() -> Iterator[dict[str, str]]:
    """Afterwards it holds the digest of each file that the plug-ins which ran inside have read."""
    files: dict[str, str] = {}
    consulted: set[str] = set()
    token = _consulted.set(consulted)
    try:
        yield files
    finally:
        _consulted.reset(token)
    for plugin in consulted:
        files |= _inputs_of(plugin)


def changed(files: Mapping[str, str]) -> dict[str, str | None]:
    """Those that have other contents now, with their digests. None for one that this machine lacks."""
    return {file: now for file, digest in files.items() if (now := _digest(file)) != digest}


def forget_if_outdated(plugin: str) -> bool:
    """Whether it must be imported again, because it may hold on to a file's earlier contents."""
    if outdated := bool(changed(_inputs_of(plugin))):
        _digests[plugin] = {}
    return outdated


def _inputs_of(plugin: str) -> dict[str, str]:
    """A file that it writes, such as a log or a cache, is none."""
    return {file: digest for file, digest in [*_digests[plugin].items()] if file not in _written}


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (read := _read.get()) is not None and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (_written if writes else read).add(str(Path(os.fsdecode(arguments[0])).absolute()))

    sys.addaudithook(note)


def _is_data(file: Path, home: Path) -> bool:
    if file.suffix in _NOT_DATA:
        return False
    is_own = file.is_relative_to(home) and not _LIBRARIES & {home.name, *file.relative_to(home).parts}
    return is_own or not (_LIBRARIES & {*file.parts} or any(map(file.is_relative_to, _SYSTEM)))


def _digest(file: str) -> str | None:
    with suppress(OSError):
        if (path := Path(file)).is_file():
            status = path.stat()
            return _digest_of_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


@lru_cache(maxsize=4096)
def _digest_of_version(file: Path, *version: int) -> str:
    return file_digest(file)
