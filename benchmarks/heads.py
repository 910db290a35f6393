"""Several heads on each projector against plain TPE, given equal CPU time on PACS."""

import os
import shutil
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.support.workload import kit_of, prepared
from orchestrator.runtime.placement import Share
from orchestrator.search.ledger import Ledger
from orchestrator.storage.place import Place
from orchestrator.storage.records import TrialRecord, ranked
from orchestrator.storage.scratch import scratch_folder

SOURCES, SEEDS, HEADS, CPU_SECONDS = ("photo", "sketch"), (0, 1), (1, 4), 30
SPEC = {
    "encoders": {"image": "hf:facebook/dinov2-small", "text": "hf:sentence-transformers/all-MiniLM-L6-v2"},
    "align": {"mode": "linear"},
    "projector": {"epochs": 4},
}
SPACE = {
    "projector.lr": {"loguniform": [2e-4, 2e-2]},
    "loss.class_alignment": {"uniform": [0.25, 2]},
    "head.lr": {"loguniform": [3e-5, 3e-3]},
    "head.scale": {"uniform": [0, 1]},
}


def run() -> dict[str, Any]:
    pacs = Path(os.environ.get("WIDIN_TEST_DATA", ""), "pacs").resolve()
    searches: dict[int, list[list[TrialRecord]]] = {heads: [] for heads in HEADS}
    with scratch_folder() as folder:
        for source, seed, heads in product(SOURCES, SEEDS, HEADS):
            search = {"select": "shifted_val", "heads_per_projector": heads, "space": SPACE}
            data = {"root": str(pacs), "source": source}
            searches[heads].append(_search(folder, SPEC | {"seed": seed, "data": data, "search": search}))
    trials = {heads: fmean(map(len, some)) for heads, some in searches.items()}
    best = {heads: [ranked(one)[0].objective or 0 for one in some] for heads, some in searches.items()}
    plain, shared = HEADS
    return {
        "ratio": trials[shared] / trials[plain],
        **{f"trials_with_{heads}": count for heads, count in trials.items()},
        **{f"best_objective_with_{heads}": fmean(some) for heads, some in best.items()},
        "objective_gains": [round(b - a, 2) for a, b in zip(best[plain], best[shared], strict=True)],
    }


def _search(folder: Path, spec: dict[str, Any]) -> list[TrialRecord]:
    """The trials that end within the time, on one thread, in a storage that holds no projector yet."""
    plan, _ = prepared(folder, spec)
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "runs", folder / "copy")
    kit = kit_of(plan, Place.parse(folder / "copy"), Share(cpus=1, gpus=0))
    ledger = Ledger(plan.spec, 10_000, [], keep=lambda _: None, deadline=float("inf"))
    deadline, finished = time.process_time() + CPU_SECONDS, []
    while record := ledger.begin():
        record = kit.run(record, at_rung=lambda _: None)
        if time.process_time() > deadline:
            break
        ledger.end(record)
        finished.append(record)
    return finished
