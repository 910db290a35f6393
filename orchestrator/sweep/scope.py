"""How much of a spec a sweep takes on. Under a time limit, that can be fewer encoders and a sample of the images."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.spec.candidates import forget_encoders, settle
from orchestrator.spec.plan import Plan, make_plan
from orchestrator.storage.records import Stored, SweepFolder
from widin.data import Index

FEWEST_A_CLASS = 2
"""In each domain and split."""
SOURCE_FOR_A_TARGET = 2
"""Only the source's images make the model better, so a sample has at least this many for each target image."""


class Scope(Stored):
    """`scope.json`: what the sweep's trials ran on. Without the file, that is everything."""

    left_out: list[str] = []
    """Candidates."""
    share: float = 1.0
    """Of each class's images in each target. The source may keep more."""

    @classmethod
    def of(cls, sweep: SweepFolder) -> "Scope":
        return cls.read(sweep / "scope.json") or cls()

    def store(self, sweep: SweepFolder) -> None:
        if self == Scope():
            (sweep / "scope.json").remove()
        else:
            self.write(sweep / "scope.json")

    def narrow(self, plan: Plan, changes: Mapping[str, Any] | None = None) -> Plan:
        """`changes` are further top-level keys."""
        if self == Scope() and not changes:
            return plan
        tree = plan.spec.model_dump(mode="json", exclude_unset=True) | dict(changes or {})
        if self.left_out:
            tree["candidates"] |= dict.fromkeys(self.left_out)
            tree["candidate"] = None if plan.spec.candidate in self.left_out else plan.spec.candidate
            del tree["search"]["space"]["candidate"]
            forget_encoders(tree)
            settle(tree)
        return make_plan(plan.spec.rebuilt(tree), plan.document, index=sampled(plan.index, self.share))


def sampled(index: Index, share: float) -> Index:
    """A larger sample holds every smaller one, so their embeddings are not wasted."""
    if share == 1:
        return index
    rows: pd.DataFrame = index.table.select(["domain", "split", "label", "digest"]).to_pandas()
    # The splits rank by a hash of the digest, so the digest itself is an independent order.
    classes = rows.sort_values("digest", kind="stable").groupby(["domain", "split", "label"])["digest"]
    shares = np.where(rows["domain"].isin(index.sources), share * source_lead(index), share)
    most = np.maximum(FEWEST_A_CLASS, (classes.transform("size").sort_index() * shares).round())
    return replace(index, table=index.table.filter((classes.cumcount().sort_index() < most).to_numpy()))


def source_lead(index: Index) -> float:
    """How many times the targets' share the source keeps."""
    images = {domain: sum(splits.values()) for domain, splits in index.counts().items()}
    targets, sources = (sum(images[domain] for domain in some) for some in (index.targets, index.sources))
    return max(1, SOURCE_FOR_A_TARGET * targets / sources)
