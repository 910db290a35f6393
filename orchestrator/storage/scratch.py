"""Temporary folders that outlive a killed process only until the next one is made."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX, MARK = "widin-", ".held"


@contextmanager
def scratch_folder(root: str | None = None) -> Iterator[Path]:
    """A private folder that holds only a locked file. The system drops the lock at any death."""
    own = Path(tempfile.mkdtemp(prefix=PREFIX, dir=root))
    try:
        with (own / f"{MARK}-soon").open("w") as lock:
            # Named only once it is locked. Where there are no locks, it is never taken for abandoned.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                Path(lock.name).rename(own / MARK)
            _remove_abandoned(own)
            yield own
    finally:
        _remove(own)


def _remove_abandoned(own: Path) -> None:
    for folder in own.parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if folder != own and folder.lstat().st_uid == own.stat().st_uid:
                with (folder / MARK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """The mark goes last, so that a kill half way leaves a folder that can still be recognised."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != MARK:
                path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
