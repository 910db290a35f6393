"""`auto` on real shifts, beside a good engineer's short script on the same images and embeddings.

Sweeps are kept in ./runs, so a second call only reads them.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

import widin
from benchmarks.support import adapting, short_script
from benchmarks.support.samples import DATA, RUNS, SHIFTS
from benchmarks.support.shift_sets import DRAWS, ShiftSet, auto_sweep
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, Results
from widin.core.errors import InputError, suggest
from widin.core.graph import Computation
from widin.data import find_images
from widin.methods.ensemble import Ensemble
from widin.model.scores import percent
from widin.model.towers import embed

PARTS = (*DRAWS, "adapt", "adapt-many", "fp32", "pacs", "cub50")
PACS_CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
STRANGERS = 80
Rows = dict[str, float]


def run(only: Sequence[str] = PARTS) -> dict[str, Any]:
    if unknown := sorted(set(only) - set(PARTS)):
        raise InputError(f"There is no part '{unknown[0]}'. {suggest(unknown[0], PARTS)}")
    figures: dict[str, Any] = {size: _over_draws(size, _beside_the_script) for size in DRAWS if size in only}
    ratios = [found["mean"]["auto"] / found["mean"]["script"] for found in figures.values()]
    if "adapt" in only:
        figures["adapt"] = _over_draws("small", adapting.adapt_rows)
    if "adapt-many" in only:
        figures["adapt-many"] = adapting.many_images(ShiftSet("plant_leaves", "small").swept())
    if "fp32" in only:
        sizes = {size: _over_draws(size, _beside_fp32) for size in DRAWS}
        figures["fp32"] = sizes | {"mean": _mean([found["mean"] for found in sizes.values()])}
    if "pacs" in only:
        figures["pacs"] = _pacs()
    if "cub50" in only:
        figures["cub50"] = _rows(
            auto_sweep("cub50", ["data.layout=cub", f"data.root={DATA / 'cub50/CUB_200_2011'}"])
        )
    return {"ratio": min(ratios, default=None), **figures}


def _over_draws(size: str, rows_of: Callable[[ShiftSet], Rows]) -> dict[str, Any]:
    """Each set's mean over the draws, the mean of those, and every draw's own figures."""
    draws = [
        {name: rows_of(ShiftSet(name, size, draw).swept()) for name in SHIFTS} for draw in range(DRAWS[size])
    ]
    each = {name: _mean([draw[name] for draw in draws]) for name in SHIFTS}
    return each | {"mean": _mean([*each.values()]), "draws": draws}


def _mean(tables: Sequence[Rows]) -> Rows:
    """Of the tables that have the figure."""
    keys = dict.fromkeys(key for rows in tables for key in rows)
    return {key: fmean(rows[key] for rows in tables if key in rows) for key in keys}


def _beside_the_script(images: ShiftSet) -> Rows:
    return _rows(auto_sweep(images.title, images.settings)) | {
        "script": _script(images.title, images.settings)
    }


def _beside_fp32(images: ShiftSet) -> Rows:
    fast = auto_sweep(images.title, images.settings)
    exact = auto_sweep(f"{images.title}-fp32", [*images.settings, "encoders.precision=fp32"])
    return {"fast": _rows(fast)["auto"], "fp32": _rows(exact)["auto"]}


def _pacs() -> dict[str, Any]:
    settings = [f"data.root={DATA / 'pacs'}", "data.source=photo"]
    numbers = {name: f"PN-{4410 + 37 * at}-B" for at, name in enumerate(PACS_CLASSES)}
    named, birds = auto_sweep("pacs", settings), list(find_images([DATA / "CUB_200_2011/images"]))
    sure = widin.load(RUNS / "sweeps/pacs").is_sure(birds[:: len(birds) // STRANGERS][:STRANGERS])
    return {
        "names": _rows(named),
        "part numbers": _rows(
            auto_sweep("pacs-numbers", [*settings, f"data.class_names={json.dumps(numbers)}"])
        ),
        "trust": {domain: figures.model_dump() for domain, figures in named.trust.items()},
        "sure of birds": 100 * float(sure.mean()),
    }


def _rows(results: Results) -> Rows:
    """Accuracy on the targets, or else on the source. A baseline has the better of its two encoders' results."""
    figures: dict[str, float] = {}
    for name, row in results.methods.items():
        key = "auto" if name == BEST else row.method
        figures[key] = max(figures.get(key, 0), (row.target if results.targets else row.source) or 0)
    return figures


def _script(name: str, settings: Sequence[str]) -> float:
    """It trains on the source's test images too, which `auto` keeps to score itself."""
    plan, sweep = make_plan(*read_spec("auto", settings)), SweepFolder(Place.parse(RUNS) / "sweeps" / name)
    record = sweep.record()
    assert record is not None
    assert record.precision is not None
    runner = Pipeline(StageStore(sweep.storage), InProcess(torch.device("cpu")), float("inf"))
    source, target = plan.index.of_sources("train", "val", "test"), plan.index.select("test", "test")
    compute, task = Computation(runner), replace(plan.task, precision=record.precision, int8=record.int8)
    labs = [
        Ensemble(plan.spec.ensemble.with_values({"candidate": tower}), task).labs[0]
        for tower in ("siglip2", "dinov2")
    ]
    found = [embed(runner, compute(lab.tower), [source], [target]) for lab in labs]
    siglip, dino = ((known["x"], new["x"]) for known, new in found)
    answers = short_script.predictions(siglip, dino, torch.tensor(source.labels), compute(labs[0].anchors()))
    return percent(answers == torch.tensor(target.labels))
