"""Trains the trials of trials.csv: `python -m benchmarks.replay.measure CUB_FOLDER STORAGE`.

The committed table is from ten classes of CUB-200-2011 (Wah, Branson, Welinder, Perona and Belongie, 2011).
"""

import csv
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
from scipy.stats import qmc

from benchmarks.replay.clock import CHEAP_KEY
from benchmarks.support.workload import kit_of
from orchestrator.runtime.placement import Share
from orchestrator.search.trial import TrialKit
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.spec.space import Dimension, Params
from orchestrator.storage.place import Place
from orchestrator.storage.records import Scalar, TrialRecord

TABLE, SPACE = (Path(__file__).with_name(name) for name in ("trials.csv", "space.yaml"))
HEADS = 3
# Towers small enough for one core, and enough validation images to tell trials apart.
CHANGES = (
    "encoders.image=hf:facebook/dinov2-small",
    "encoders.text=hf:google/bert_uncased_L-2_H-128_A-2",
    "align.mode=linear",
    "data.val_fraction=0.36",
    "search.prune=true",
)


def value_at(dimension: Dimension, quantile: float) -> Scalar:
    if dimension.values:
        return dimension.values[int(quantile * len(dimension.values))]
    if dimension.uniform:
        low, high = dimension.uniform
        return float(f"{low + (high - low) * quantile:.3g}")
    assert dimension.loguniform
    low, high = dimension.loguniform
    return float(f"{low * (high / low) ** quantile:.3g}")


def rows_of(kit: TrialKit, params: Params) -> Iterator[dict[str, Any]]:
    """One for each rung and one for the end. `seconds` is the CPU time since the row before."""
    marks = [(0, TrialRecord(number=0, started=0), time.process_time())]
    last = kit.settings.projector.epochs_for(len(kit.task.train))
    for record in kit.progress(TrialRecord(number=0, params=params, started=0)):
        if record.error:
            raise click.ClickException(record.error)
        marks.append((last if record.finished else max(record.rungs), record, time.process_time()))
    for (_, _, before), (epoch, one, now) in pairwise(marks):
        figures = {"accuracy": one.objective, "loss": one.loss, "seconds": now - before}
        yield params | {"epoch": epoch} | {name: f"{value:.4g}" for name, value in figures.items()}


@click.command()
@click.argument("cub", type=click.Path(exists=True, file_okay=False))
@click.argument("storage")
@click.option("--projectors", default=48, show_default=True)
def main(cub: str, storage: str, projectors: int) -> None:
    """Spreads projectors evenly over cub.yaml's space, and trains several heads on each, at each rung.

    STORAGE must hold none of these projectors, or their times would be missing.
    """
    plan = make_plan(*read_spec(SPACE, [f"data.root={cub}", *CHANGES]))
    kit, space = kit_of(plan, Place.parse(storage), Share(cpus=1, gpus=0)), plan.spec.space.dimensions
    # This embeds the images and loads the text tower, which no row should pay for.
    list(rows_of(kit, {"projector.epochs": 1, "projector.lr": 1e-3}))
    with TABLE.open("w", newline="", buffering=1) as file:
        columns = ["projector", "head", *space, "epoch", "accuracy", "loss", "seconds"]
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        for projector, point in enumerate(qmc.Halton(len(space), rng=0).random(projectors)):
            for head in range(HEADS):
                quantiles = dict(zip(space, point, strict=True))
                quantiles[CHEAP_KEY] = (quantiles[CHEAP_KEY] + head / HEADS) % 1
                params = {key: value_at(space[key], one) for key, one in quantiles.items()}
                table.writerows({"projector": projector, "head": head} | row for row in rows_of(kit, params))


if __name__ == "__main__":
    main()
