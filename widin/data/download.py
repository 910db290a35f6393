"""Fetching a public set. Each part is checked and unpacked aside, and then moved into place whole."""

import hashlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import pooch

from widin.core.errors import InputError, suggest
from widin.data.archives import inside, unpack
from widin.data.catalogue import CATALOGUE, Part, folder_of, how_to_get
from widin.data.config import DataConfig
from widin.data.files import is_clutter
from widin.data.images import opened
from widin.data.layouts.parquet import entries_in
from widin.data.listing import ONLY_DOMAIN
from widin.data.names import some
from widin.data.parquet_images import read_embedded

Progress = Callable[[str, int, int], None]
"""Receives a file's name, the bytes fetched, and its size (0 if the server does not say)."""


class DownloadError(OSError):
    """The network, the server or the disk failed. Running again goes on from the last whole file."""


def download(name: str, data_folder: Path | None = None, progress: Progress | None = None) -> Path:
    """Fetch whatever the set lacks, and return its folder."""
    if name not in CATALOGUE:
        raise InputError(f"There is no data set '{name}'. {suggest(name, CATALOGUE)}")
    dataset, root = CATALOGUE[name], folder_of(name, data_folder)
    missing = dataset.missing(root)
    if missing and not dataset.parts:
        raise InputError(f"{dataset.title} cannot be fetched for you. {how_to_get(name, root)}")
    if missing and "." not in missing and any(part.to == "." for part in dataset.parts):
        raise InputError(
            f"{root} holds part of {dataset.title}, and lacks {some(missing)}. Move it away and run this again."
        )
    if missing and not hasattr(tarfile, "data_filter") and (tars := [*filter(_is_tar, dataset.parts)]):
        raise InputError(
            "Unpacking a tar file safely needs Python 3.11.4 or later. Use one, or fetch "
            f"{some([part.url for part in tars])} by hand and unpack it as {root}."
        )
    downloads = root.parent / ".downloads"
    for part in dataset.parts:
        if "." in missing or part.to in missing:
            try:
                downloads.mkdir(parents=True, exist_ok=True)
                _install(_fetch(part, downloads, progress), part, Path(os.path.realpath(root / part.to)))
            except (OSError, ValueError) as error:
                raise DownloadError(f"Could not get {part.url}: {error}") from error
    return root


def _is_tar(part: Part) -> bool:
    return part.inside is not None and not part.url.endswith((".zip", ".parquet"))


def without_checksum(name: str) -> list[str]:
    """The addresses of a set for which no checksum is known, so that the user can be told."""
    return [part.url for part in CATALOGUE[name].parts if part.checksum is None]


class _Meter:
    """Gives pooch the progress bar that it expects."""

    def __init__(self, name: str, progress: Progress | None) -> None:
        self.name, self.progress = name, progress
        self.done = self.total = 0

    def update(self, count: int) -> None:
        self.done += count
        if self.progress and count:
            self.progress(self.name, min(self.done, self.total or self.done), self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _fetch(part: Part, downloads: Path, progress: Progress | None) -> Path:
    name = part.url.rpartition("/")[2]
    stored = f"{hashlib.sha256(part.url.encode()).hexdigest()[:8]}-{name}"
    registry = pooch.Pooch(downloads, "", {stored: part.checksum}, urls={stored: part.url})
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=_Meter(name, progress), chunk_size=1 << 20)
    return Path(registry.fetch(stored, downloader=downloader))


def _install(file: Path, part: Part, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if part.inside is None:
        if file.read_bytes().lstrip().startswith(b"<"):
            file.unlink()
            raise ValueError("the server sent a web page in its place")
        shutil.move(file, destination)
        return
    # Hidden, so that no layout reads it, and on the destination's disk, so that the move is one step.
    beside = destination if destination.is_dir() else destination.parent
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=beside) as scratch:
        unpacked = Path(scratch, "files")
        try:
            (_write_folders if file.suffix == ".parquet" else unpack)(file, unpacked)
            if not (unpacked / part.inside).exists():
                raise ValueError(f"the archive does not hold {part.inside}")
        except ValueError:
            file.unlink()  # a bad copy would fail for ever; after a full disk, a good one is kept
            raise
        _move(unpacked / part.inside, destination)
    file.unlink()


def _move(unpacked: Path, destination: Path) -> None:
    if not destination.is_dir():
        unpacked.replace(destination)
        return
    # The folder is the user's, and may be a mount point: fill it, and overwrite nothing.
    names = sorted(path.name for path in unpacked.iterdir() if not is_clutter(path.name))
    if taken := [name for name in names if os.path.lexists(destination / name)]:
        raise FileExistsError(f"{destination} already has {some(taken)}. Move that away.")
    for name in names:
        (unpacked / name).replace(destination / name)


def _write_folders(file: Path, folder: Path) -> None:
    for row, entry in enumerate(entries_in(file.parent, file.name, ONLY_DOMAIN, DataConfig())):
        content = read_embedded(str(file), row)
        with opened(content) as image:
            suffix = "jpg" if image.format in ("JPEG", "MPO") else str(image.format).lower()
        path = inside(folder, f"{entry.domain}/{entry.label}/{row:05}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
