"""The papers' claims, tested with OpenAI's CLIP on the real samples in WIDIN_TEST_DATA.

It takes hours on a CPU. Its sweeps are kept in ./runs, so a second call goes on where the first stopped.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orchestrator
from benchmarks.support.samples import DATA, RUNS, SHIFTS
from orchestrator.report.bootstrap import difference_interval
from orchestrator.report.verdicts import read_predictions, read_results
from orchestrator.runtime.start import connected
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, MethodResult
from widin.data import DataConfig, build_index

CUB50 = DATA / "cub50/CUB_200_2011"
B32, L14 = "open_clip:ViT-B-32/openai", "open_clip:ViT-L-14/openai"
BIRDS: dict[str, Any] = {"data.root": CUB50, "encoders.image": B32}
ONE_SEED = BIRDS | {"compare.seeds": 1}
# The specs compute in fp32, in which the longer experiments would take a day on a small CPU.
QUICK_WORDS, QUICK_IMAGES = {"projector.precision": "bf16"}, {"encoders.precision": "fast"}
LONG_TAIL_PEERS = [
    "cosine_probe",
    "zero_shot",
    "linear_probe",
    "ncm",
    "crt",
    "tau_norm",
    "lws",
    "tsc",
    "vl_ltr",
]


@dataclass(frozen=True)
class Experiment:
    spec: str
    changes: Mapping[str, Any]
    pairs: Sequence[tuple[str, str]] = field(default=())
    """Rows to compare, besides the spec's own row with each other one."""


def run(only: Sequence[str] = ()) -> dict[str, Any]:
    with connected("local", RUNS / "ray.log"):
        return {name: _measured(name, tried) for name, tried in _experiments() if name in only or not only}


def _experiments() -> Iterator[tuple[str, Experiment]]:
    yield "table1", Experiment("widin_table1_cub", BIRDS)
    for shots in (5, 10):
        data = {"root": _few_shots(shots), "images": CUB50}
        changes = {"data": data, "encoders.image": B32, "refit": False, "compare.baselines": ["linear_probe"]}
        yield f"{shots}-shots", Experiment("widin_table1_cub", changes)
    for name in ("table3_cub", "table6_cub", "table13_schedules", "residual"):
        yield name.partition("_")[0], Experiment(f"widin_{name}", ONE_SEED)
    for name in ("table4_prompts", "table5_alignment"):
        yield name.partition("_")[0], Experiment(f"widin_{name}", ONE_SEED | QUICK_WORDS)
    for name, (root, source) in {"pacs": (DATA / "pacs", "photo"), **SHIFTS}.items():
        changes = {"data": {"root": root, "source": source}, "encoders.image": B32, "compare.seeds": 1}
        yield name, Experiment("widin_table1_cub", changes, [("lads", "linear_probe")])
    tail = {"data": {"layout": "cub", "root": CUB50, "long_tail": 25}, "compare.baselines": LONG_TAIL_PEERS}
    yield "long-tail", Experiment("shared/long_tail", tail | {"encoders.image": B32, "compare.seeds": 1})
    yield from _cropping()
    large = ONE_SEED | QUICK_WORDS | QUICK_IMAGES | {"encoders.image": L14, "refit": False}
    yield "table1-l14", Experiment("widin_table1_cub", large)


def _cropping() -> Iterator[tuple[str, Experiment]]:
    lines = (CUB50.parent / "all-200-classes.txt").read_text(encoding="utf-8").splitlines()
    data = {
        "data.dataset": "cub",
        "data.targets": [],
        "data.further_classes": [line.split()[1] for line in lines],
    }
    pairs = [(row, "whole image") for row in ("guided", "guided, random crops", "random crops")]
    birds = BIRDS | data | QUICK_IMAGES
    yield "crops-small", Experiment("shared/gc_variants", birds | {"data.max_object_size": 0.2}, pairs)
    yield "crops", Experiment("shared/gc_variants", birds, pairs)
    calip = {"method": "calip", "cropping": {}, "compare.baselines": ["zero_shot"]}
    yield "calip", Experiment("shared/gc", BIRDS | data | calip)


def _few_shots(shots: int) -> str:
    """A table of the sample's usual splits, with only the first training images of each class."""
    index, taken = build_index(DataConfig(layout="cub", root=CUB50, targets=[])), Counter[int]()
    table = RUNS.absolute() / f"{shots}-shots.csv"
    table.parent.mkdir(exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["path", "label", "split"])
        for row in index.table.select(["path", "label", "split"]).to_pylist():
            taken[row["label"]] += row["split"] == "train"
            if row["split"] != "train" or taken[row["label"]] <= shots:
                writer.writerow([row["path"], index.classes[row["label"]], row["split"]])
    return str(table)


def _measured(name: str, experiment: Experiment) -> dict[str, Any]:
    changes = {**experiment.changes, "name": name, "published": None}
    sweep = SweepFolder.open(
        orchestrator.run_sweep(experiment.spec, changes, storage=RUNS, tracking_uri="none").folder
    )
    results, predictions = read_results(sweep), read_predictions(sweep)
    rows = results.methods

    def accuracy(row: MethodResult) -> float:
        return (row.target if results.targets else row.source) or 0

    def lead(first: str, second: str) -> str:
        low, high = difference_interval(predictions, first, second, results.targets or results.sources) or (
            0,
            0,
        )
        return f"{accuracy(rows[first]) - accuracy(rows[second]):+.1f} ({low:+.1f} to {high:+.1f})"

    pairs = [*((BEST, other) for other in rows if other != BEST), *experiment.pairs]
    return {
        "accuracy": {key: round(accuracy(row), 1) for key, row in rows.items()},
        "leads": {f"{first} over {second}": lead(first, second) for first, second in pairs},
        "details": {
            key: {name: round(cell.mean, 1) for table in row.details.values() for name, cell in table.items()}
            for key, row in rows.items()
            if row.details
        },
    }
