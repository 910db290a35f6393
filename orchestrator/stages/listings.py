"""Which stored output holds which picture: `listings/<stage>-<hash>/<set's id>.<checksum>.parquet`.

A listing is written before the outputs that it names. It is true of them whether or not they come to exist,
because an id fixes an output's pictures. So it never changes, and losing one only costs work.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.stages.outputs import StoredTensors
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place, in_parallel

LISTINGS = "listings"
NAME = re.compile(r"(?P<id>[^.]+)\.(?P<checksum>[0-9a-f]{16})\.parquet")
DIGEST_BYTES = 16
SCHEMA = pa.schema(
    {"picture": pa.binary(DIGEST_BYTES), "key": pa.dictionary(pa.int32(), pa.string()), "row": pa.int32()},
    metadata={"format": "1"},
)
log = logging.getLogger(__name__)

Row = tuple[str, int]
"""An output's id, and a row of that output."""


@lru_cache(maxsize=4)
def _read_by(visit: str, folder: Place) -> dict[str, pa.Table]:
    return {}


@dataclass(frozen=True)
class Listings:
    """Those of one stage with one encoder."""

    store: StageStore
    name: str

    @property
    def folder(self) -> Place:
        return self.store.storage / LISTINGS / self.name

    def sets(self) -> set[str]:
        """The ids of the sets that have a listing."""
        return {name.partition(".")[0] for name in self._names()}

    def add(self, stage_id: str, outputs: Mapping[str, Sequence[str]]) -> None:
        """For the set `stage_id`: the digests of the pictures in each of some outputs, by their ids."""
        sizes = [len(digests) for digests in outputs.values()]
        columns = [
            _packed(digest for digests in outputs.values() for digest in digests),
            pa.DictionaryArray.from_arrays(
                np.arange(len(sizes), dtype=np.int32).repeat(sizes), list(outputs)
            ),
            np.concatenate([np.arange(size, dtype=np.int32) for size in sizes]),
        ]
        file = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, schema=SCHEMA), file, use_dictionary=["key"])
        content = file.getvalue().to_pybytes()
        (self.folder / f"{stage_id}.{_checksum(content)}.parquet").write(content)

    def find(self, digests: Sequence[str]) -> tuple[dict[str, Row], dict[str, StoredTensors]]:
        """A row for each of the pictures that is stored, and the outputs that hold those rows."""
        listed = pa.concat_tables([SCHEMA.empty_table(), *self._tables()])
        listed = listed.append_column("wanted", pc.index_in(listed["picture"], _packed(digests)))
        hits = listed.drop_null().unify_dictionaries().combine_chunks()
        if not len(hits):
            return {}, {}
        stage_ids = hits["key"].chunk(0).dictionary.to_pylist()
        owner = hits["key"].chunk(0).indices.to_numpy()
        wanted, row = hits["wanted"].to_numpy(), hits["row"].to_numpy()
        # Outputs that hold more of the pictures come first, so that few files are read.
        order = np.lexsort((owner, -np.bincount(owner)[owner]))
        while True:
            chosen = order[np.unique(wanted[order], return_index=True)[1]]
            owners = np.unique(owner[chosen]).tolist()
            outputs = self.store.get_each(stage_ids[owner_at] for owner_at in owners)
            if not (absent := [owner_at for owner_at in owners if stage_ids[owner_at] not in outputs]):
                found = zip(
                    wanted[chosen].tolist(), owner[chosen].tolist(), row[chosen].tolist(), strict=True
                )
                return {digests[at]: (stage_ids[owner_at], number) for at, owner_at, number in found}, outputs
            order = order[~np.isin(owner[order], absent)]

    def _names(self) -> list[str]:
        return [place.name for place in self.folder.children() if NAME.fullmatch(place.name)]

    def _tables(self) -> list[pa.Table]:
        read, names = _read_by(self.store.visit, self.folder), self._names()
        new = [name for name in names if name not in read]
        read.update(zip(new, in_parallel(self._read, new), strict=True))
        return [read[name] for name in names]

    def _read(self, name: str) -> pa.Table:
        try:
            content = (self.folder / name).read()
        except FileNotFoundError:
            return SCHEMA.empty_table()
        if _checksum(content) != name.split(".")[1]:
            log.warning("%s is damaged, and will be written again", self.folder / name)
            (self.folder / name).discard()
            return SCHEMA.empty_table()
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        return table if table.schema.metadata == SCHEMA.metadata else SCHEMA.empty_table()


def _packed(digests: Iterable[str]) -> pa.Array:
    return pa.array(
        [bytes.fromhex(digest[: 2 * DIGEST_BYTES]) for digest in digests], SCHEMA.field("picture").type
    )


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
