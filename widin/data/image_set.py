"""The images of one split."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL.Image import Image

from widin.data.archives import archive_in, on_disk
from widin.data.files import joined
from widin.data.images import UnreadableImageError, digest_within, open_image
from widin.data.parquet_images import read_embedded

_PICTURE_COLUMNS = ["path", "digest", "row", "content", "pixel_range", "zip_encoding"]


class ImageSet:
    """Rows of an index. Decodes on access, and is safe to share between threads."""

    def __init__(self, rows: pa.Table, root: Path) -> None:
        unused = [name for name in rows.column_names if 0 < len(rows) == rows[name].null_count]
        self._rows = rows.drop_columns(unused).combine_chunks()
        self._root = root
        self._picture_columns = [name for name in _PICTURE_COLUMNS if name in self._rows.column_names]

    def __reduce__(self) -> tuple[type, tuple[pa.Table, Path]]:
        return type(self), (self._rows, self._root)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Image:
        return self.reduced(position, None)

    def reduced(self, position: int, least_side: int | None) -> Image:
        cells = {name: self._rows[name][position].as_py() for name in self._picture_columns}
        pixel_range = cells.get("pixel_range")
        if cells.get("content") is not None:
            return open_image(cells["content"], pixel_range, least_side)
        path, row = joined(self._folder, cells["path"]), cells.get("row")
        name = path if row is None else f"{path}#{row}"
        try:
            content = Path(path).read_bytes() if row is None else read_embedded(path, row)
            # What is computed from these pixels is stored under the digest, for every later sweep.
            if digest_within(pixel_range, hashlib.sha256(content).hexdigest()) != cells["digest"]:
                raise UnreadableImageError(name, "it has changed since this command indexed the images")
            return open_image(content, pixel_range, least_side)
        except UnreadableImageError as error:
            raise UnreadableImageError(name, error.reason) from None
        except OSError as error:
            raise UnreadableImageError(name, error.strerror or str(error)) from None

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(self._rows.take(np.asarray(positions, dtype=np.int64)), self._root)

    def without_annotations(self) -> Self:
        """The same pictures, for code that must not see their labels, boxes or groups."""
        return type(self)(self._rows.select(self._picture_columns), self._root)

    def files(self) -> list[Path]:
        """The files that a machine must see to read these pictures."""
        if self._has("content"):
            return []
        files = [Path(joined(self._root, path)) for path in self._rows["path"].unique().to_pylist()]
        if archive := archive_in(self._root):
            return list(dict.fromkeys(archive if file.is_relative_to(archive) else file for file in files))
        return files

    @cached_property
    def _folder(self) -> Path:
        return on_disk(
            self._root, self._rows["zip_encoding"][0].as_py() if self._has("zip_encoding") else None
        )

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    @cached_property
    def digests(self) -> list[str]:
        """The SHA-256 of each image's bytes, and of `data.pixel_range` where that is set."""
        return list(self._rows["digest"].to_pylist())

    @cached_property
    def paths(self) -> list[str]:
        """For display. An image inside a Parquet file is `file#row`."""
        paths: list[str] = self._rows["path"].to_pylist()
        if not self._has("row"):
            return paths
        return [f"{path}#{row}" for path, row in zip(paths, self._rows["row"].to_pylist(), strict=True)]

    @property
    def labels(self) -> NDArray[np.int64]:
        """[N] positions in the index's classes."""
        if "label" not in self._rows.column_names:
            raise AttributeError("the labels of these pictures were dropped")
        return np.array(self._rows["label"].to_numpy(), dtype=np.int64)

    @property
    def present(self) -> NDArray[np.bool_] | None:
        """[N, classes], where an image may have several."""
        if not self._has("present"):
            return None
        return np.array(pc.list_flatten(self._rows["present"]).to_numpy(), dtype=bool).reshape(len(self), -1)

    @property
    def domains(self) -> list[str] | None:
        """Each image's, in a set of several sources."""
        return self._rows["domain"].to_pylist() if self._has("domain") else None

    @property
    def groups(self) -> list[str] | None:
        return self._rows["group"].to_pylist() if self._has("group") else None

    @property
    def object_sizes(self) -> NDArray[np.float64] | None:
        """[N] the share of each image that its box covers; NaN for an image without one."""
        return np.array(self._rows["object_size"].to_numpy()) if self._has("object_size") else None

    @property
    def boxes(self) -> NDArray[np.float64] | None:
        """[N, 4] x0, y0, x1, y1 in pixels, inside the image; NaN for an image without one."""
        if not self._has("box"):
            return None
        return np.array([box or [np.nan] * 4 for box in self._rows["box"].to_pylist()])

    def _has(self, column: str) -> bool:
        return len(self) > 0 and column in self._rows.column_names
