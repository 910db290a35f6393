"""How well each selection rule chooses among `auto`'s trials, and how `auto` does against its baselines.

Sweeps are kept in ./runs, so a second call only reads them.
"""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.console.display import Display
from orchestrator.runtime.start import connected
from orchestrator.spec.plan import make_plan, read_spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord, ranked
from orchestrator.storage.results import Audit, AuditedTrial, Results
from orchestrator.tracking import default_uri

SOURCES, SEEDS = ("photo", "sketch", "art_painting", "cartoon"), (0, 1, 2)
PAPER = "compare.rows.paper={method: widin, projector.epochs: 60, head.epochs: 60, blend.zero_shot: 0}"
# Each rule's objective and its tie-break, from what a trial under shifted_val records.
RULES: dict[str, Callable[[TrialRecord], tuple[float | None, float | None]]] = {
    "source_val": lambda trial: (trial.metrics["val/accuracy"], trial.metrics["val/loss"]),
    "source_val_loss": lambda trial: (-trial.metrics["val/loss"], 0),
    "shifted_val": lambda trial: (trial.objective, trial.loss),
}


def run() -> dict[str, Any]:
    pacs = f"data.root={Path(os.environ.get('WIDIN_TEST_DATA', ''), 'pacs')}"
    storage = Place.parse("runs")
    with connected("local", Path("runs/ray.log")):
        figures = {
            source: _study(storage, "auto", source, [pacs, f"data.source={source}", PAPER], SEEDS)
            for source in SOURCES
        }
        digits = ["data.layout=digits", "encoders.image_size=112"]
        figures["digits"] = _study(storage, "auto", "digits", digits, SEEDS)
        for source in SOURCES:
            name, settings = f"siglip-{source}", [pacs, f"data.source={source}"]
            figures[name] = _study(storage, "auto_siglip", name, settings, SEEDS[:1])
    regret = {rule: fmean(figures[source][f"{rule} regret"] for source in SOURCES) for rule in RULES}
    return {"ratio": regret["shifted_val"] / regret["source_val"], **figures}


def _study(storage: Place, spec: str, name: str, settings: list[str], seeds: Sequence[int]) -> dict[str, Any]:
    """Means over seeds. A correlation is left out of its mean where every trial ties."""
    each = [
        _figures(_audited(storage, spec, [*settings, f"name={name}-{seed}", f"seed={seed}"]))
        for seed in seeds
    ]
    plain = ["method=linear_probe", "blend={}", "compare={baselines: [linear_probe]}", "search={}"]
    probe = _audited(storage, spec, [*settings, *plain, f"name={name}-probe"])
    columns = {key: [one[key] for one in each if one[key] is not None] for key in each[0]}
    return {key: fmean(values) if values else None for key, values in columns.items()} | {
        "linear_probe by source_val": _results(probe).methods["linear_probe"].target,
        "best by seed": columns["best"],
        "zero_shot by seed": columns["zero_shot"],
    }


def _audited(storage: Place, spec: str, settings: list[str]) -> SweepFolder:
    from orchestrator.sweep.audit import run_audit
    from orchestrator.sweep.lifecycle import run_sweep

    plan = make_plan(*read_spec(spec, [*settings, "compare.seeds=1"]))
    sweep = SweepFolder(storage / "sweeps" / plan.spec.name)
    if not (sweep / "audit.json").exists():
        with Display() as display:
            run_sweep(plan, storage, None, default_uri(storage), display, time.time())
            run_audit(plan, sweep, None, display)
    return sweep


def _results(sweep: SweepFolder) -> Results:
    results = Results.read(sweep / "results.json")
    assert results is not None
    return results


def _figures(sweep: SweepFolder) -> dict[str, Any]:
    from orchestrator.sweep.audit import summarise

    audit = Audit.read(sweep / "audit.json")
    assert audit is not None
    targets = {trial.number: trial.target for trial in audit.trials}
    figures = {name: row.target for name, row in _results(sweep).methods.items()}
    for rule, score in RULES.items():
        rescored = [
            trial.model_copy(update=dict(zip(("objective", "loss"), score(trial), strict=True)))
            for trial in ranked(sweep.trials())
        ]
        rows = [
            AuditedTrial(number=one.number, objective=one.objective or 0, target=targets[one.number])
            for one in ranked(rescored)
        ]
        figures |= {f"{rule} regret": summarise(rows).regret, f"{rule} spearman": summarise(rows).spearman}
    return figures
