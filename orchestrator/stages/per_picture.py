"""Computes each picture once for each encoder, whatever set asks for it.

A set's rows come from outputs that are stored already, and from shards of its new pictures. They are
joined and stored under the set's own id. A picture's last bits can depend on the batch that it was in, so
it is this stored join that keeps a set's digest, and with it the ids of all later stages, the same for good.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from orchestrator.stages.listings import Listings, Row
from orchestrator.stages.outputs import StoredTensors
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import in_parallel
from widin.core.pictures import Chained, Pictures
from widin.core.stage import Context, Stage, Tensors

# Earlier releases stored whole slices of these sizes and no listing, so a change would lose their embeddings.
MIN_SLICE, MAX_SLICES = 128, 256
BYTES_AT_ONCE = 2**22


def slices(pictures: Pictures) -> Iterator[Pictures]:
    """They depend on a set's size alone, so that clusters of any size, and a resumed sweep, cut it alike."""
    for part in pictures.parts if isinstance(pictures, Chained) else [pictures]:
        size = max(MIN_SLICE, math.ceil(len(part) / MAX_SLICES))
        for start in range(0, len(part), size):
            yield part.take(range(start, min(start + size, len(part))))


def _join(context: Context, parts: Sequence[Tensors], owners: Tensor, rows: Tensor) -> Tensors:
    """Row i is row `rows[i]` of `parts[owners[i]]`. Only the result is held whole."""
    joined = {name: tensor.new_empty(len(rows), *tensor.shape[1:]) for name, tensor in parts[0].items()}
    rows_at_once = max(1, BYTES_AT_ONCE // sum(tensor[0].nbytes for tensor in joined.values()))

    def copy_from(owner: int) -> None:
        part = dict(parts[owner])
        for positions in (owners == owner).nonzero()[:, 0].split(rows_at_once):
            for name, tensor in joined.items():
                tensor[positions] = part[name][rows[positions]]

    in_parallel(copy_from, range(len(parts)))
    return joined


JOIN = Stage("join", 2, _join, brief=True)


@dataclass(frozen=True)
class Origins:
    """Where each row of a set comes from."""

    stage_ids: list[str]
    owners: Tensor
    """[N] positions in `stage_ids`."""
    rows: Tensor

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        numbers: dict[str, int] = {}
        owners = [numbers.setdefault(stage_id, len(numbers)) for stage_id, _ in rows]
        return cls(list(numbers), torch.tensor(owners), torch.tensor([row for _, row in rows]))

    def join_inputs(self, outputs: Mapping[str, Tensors]) -> dict[str, Any]:
        return {
            "parts": [outputs[stage_id] for stage_id in self.stage_ids],
            "owners": self.owners,
            "rows": self.rows,
        }


@dataclass
class Division:
    """The work that some sets need. Everything is by id."""

    stored: dict[str, StoredTensors]
    shards: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """The inputs of the jobs that compute the new pictures."""
    origins: dict[str, Origins] = field(default_factory=dict)


@dataclass(frozen=True)
class PictureStage:
    """A per-picture stage with all its inputs fixed, except for `pictures`."""

    store: StageStore
    stage: Stage
    inputs: Mapping[str, Any]

    @cached_property
    def listings(self) -> Listings:
        return Listings(self.store, self.stage.id(self._on(None)))

    def ensure_listed(self, stored_sets: Mapping[str, Pictures]) -> None:
        """Lets other sets find these. An earlier release stored them without a listing."""
        if stored_sets:
            unlisted = stored_sets.keys() - self.listings.sets()
            in_parallel(
                lambda stage_id: self.listings.add(stage_id, {stage_id: stored_sets[stage_id].digests}),
                unlisted,
            )

    def count_new(self, pictures: Pictures) -> int:
        """How many of the pictures are yet to be computed. It writes nothing."""
        if self.store.get(self._id(pictures)) is not None:
            return 0
        known, _ = self._find({self._id(part): part.digests for part in slices(pictures)})
        return len(set(pictures.digests) - known.keys())

    def divide(self, sets: Mapping[str, Pictures]) -> Division:
        """It also writes the sets' listings, so that every shard that finishes can be found after a kill."""
        sliced = {
            stage_id: [(self._id(part), part) for part in slices(pictures)]
            for stage_id, pictures in sets.items()
        }
        digests = {stage_id: part.digests for some in sliced.values() for stage_id, part in some}
        known, stored = self._find(digests)
        division, contents = Division(stored), {}
        for set_id, some in sliced.items():
            rows: list[Row] = []
            contents[set_id] = outputs = {
                set_id: [digest for stage_id, _ in some for digest in digests[stage_id]]
            }
            for stage_id, pictures in some:
                if stage_id in stored:
                    outputs[stage_id] = list(digests[stage_id])
                    rows += [(stage_id, row) for row in range(len(pictures))]
                    continue
                if new := {digest: at for at, digest in enumerate(digests[stage_id]) if digest not in known}:
                    shard = pictures.take(list(new.values()))
                    shard_id = self._id(shard)
                    division.shards[shard_id], outputs[shard_id] = self._on(shard), list(new)
                    known |= {digest: (shard_id, row) for row, digest in enumerate(new)}
                rows += [known[digest] for digest in digests[stage_id]]
            division.origins[set_id] = Origins.of(rows)
        in_parallel(lambda stage_id: self.listings.add(stage_id, contents[stage_id]), contents)
        return division

    def _find(self, digests: Mapping[str, Sequence[str]]) -> tuple[dict[str, Row], dict[str, StoredTensors]]:
        """As `Listings.find`, for slices by their ids. One that is stored whole needs no listing."""
        whole = self.store.get_each(digests)
        known = {
            digest: (stage_id, row) for stage_id in whole for row, digest in enumerate(digests[stage_id])
        }
        listed, holders = self.listings.find(
            [part for some in digests.values() for part in some if part not in known]
        )
        return known | listed, whole | holders

    def _on(self, pictures: Pictures | None) -> dict[str, Any]:
        return {**self.inputs, "pictures": pictures}

    def _id(self, pictures: Pictures) -> str:
        return self.stage.id(self._on(pictures))
