"""How well `auto` does on domains that it has not seen, how far its answers can be trusted, and how well each
selection rule chooses among its trials.

Sweeps are kept in ./runs, so a second call only reads them.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import widin
from benchmarks.support.samples import DATA, RUNS
from orchestrator.console.display import Display
from orchestrator.runtime.start import connected
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord, ranked
from orchestrator.storage.results import Audit, AuditedTrial, Results
from orchestrator.tracking import OFF
from widin.data import find_images

SOURCES, LIMITS = ("photo", "sketch", "art_painting", "cartoon"), (3, 10)
STRANGERS = 80
PACS = f"data.root={DATA / 'pacs'}"
CUB = ["data.layout=cub", f"data.root={DATA / 'CUB_200_2011'}"]
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
NAMES = {
    "part numbers": [f"PN-{4410 + 37 * at}-B" for at in range(len(CLASSES))],
    "Chinese": ["狗", "大象", "长颈鹿", "吉他", "马", "房子", "人"],
}
# Each rule's objective and its tie-break, from what a trial under shifted_val records.
RULES: dict[str, Callable[[TrialRecord], tuple[float | None, float | None]]] = {
    "source_val": lambda trial: (trial.metrics["val/accuracy"], trial.metrics["val/loss"]),
    "source_val_loss": lambda trial: (-trial.metrics["val/loss"], 0),
    "shifted_val": lambda trial: (trial.objective, trial.loss),
}


def run() -> dict[str, Any]:
    limits = {f"{minutes} minutes": limited(minutes) for minutes in LIMITS}
    with connected("local", RUNS / "ray.log"):
        figures = accuracies()
    figures["trust"] = {source: trust(source) for source in SOURCES}
    regret = {rule: fmean(figures[source][f"{rule} regret"] for source in SOURCES) for rule in RULES}
    return {"ratio": regret["shifted_val"] / regret["source_val"], **figures, **limits}


def accuracies() -> dict[str, Any]:
    figures: dict[str, Any] = {one: _audited(one, [PACS, f"data.source={one}"]) for one in SOURCES}
    figures["pacs"] = _mean([figures[source] for source in SOURCES])
    figures["digits"] = _audited("digits", ["data.layout=digits"])
    figures["cub"] = _rows(_sweep("auto", "cub", CUB)) | {
        f"{name} alone": _rows(_sweep("auto", f"cub-{name}", [*CUB, f"candidates.{other}=null"]))["best"]
        for name, other in (("dinov2", "siglip2"), ("siglip2", "dinov2"))
    }
    for kind, names in NAMES.items():
        wording = f"data.class_names={json.dumps(dict(zip(CLASSES, names, strict=True)), ensure_ascii=False)}"
        for spec in ("auto", "auto_siglip"):
            each = {
                one: _rows(_sweep(spec, f"{spec}-{one}-{kind}", [PACS, f"data.source={one}", wording]))
                for one in SOURCES
            }
            figures[f"{spec} with {kind}"] = each | {"mean": _mean([*each.values()])}
    return figures


def limited(minutes: int) -> dict[str, Any]:
    """The whole command, in an empty storage."""
    storage = RUNS / f"limit-{minutes}"
    if not (timing := storage / "minutes.json").exists():
        settings = [PACS, "data.source=cartoon", f"search.time_limit_minutes={minutes}"]
        command = [sys.executable, "-m", "orchestrator", "sweep", "auto", "--storage", str(storage)]
        began = time.monotonic()
        subprocess.run([*command, *(f"--set={one}" for one in settings)], stdout=sys.stderr, check=True)
        timing.write_text(json.dumps((time.monotonic() - began) / 60))
    results = _results(SweepFolder(Place.parse(storage / "sweeps/auto")))
    return {
        "took": json.loads(timing.read_text()),
        "best": results.saved_model.target,
        "left out": results.warnings,
    }


def trust(source: str) -> dict[str, Any]:
    """The sweep's own figures for each domain, and the share of birds that its PACS model is sure of."""
    home, birds = RUNS / "sweeps" / source, list(find_images([DATA / "CUB_200_2011/images"]))
    sure = widin.load(home).is_sure([birds[at * len(birds) // STRANGERS] for at in range(STRANGERS)])
    domains = _results(SweepFolder(Place.parse(home))).trust
    return {name: one.model_dump() for name, one in domains.items()} | {"birds": 100 * float(sure.mean())}


def _sweep(spec: str, name: str, settings: list[str], audit: bool = False) -> SweepFolder:
    from orchestrator.sweep.audit import run_audit
    from orchestrator.sweep.lifecycle import run_sweep

    sweep = SweepFolder(Place.parse(RUNS) / "sweeps" / name)
    if not (sweep / ("audit.json" if audit else "results.json")).exists():
        plan = make_plan(*read_spec(spec, [*settings, f"name={name}", "compare.seeds=1"]))
        with Display() as display:
            run_sweep(plan, sweep.storage, None, OFF, display, time.time())
            if audit:
                run_audit(plan, sweep, None, display)
    return sweep


def _results(sweep: SweepFolder) -> Results:
    results = Results.read(sweep / "results.json")
    assert results is not None
    return results


def _rows(sweep: SweepFolder) -> dict[str, Any]:
    """Accuracy on the targets, or else on the source. A baseline that ran on several encoders has its best."""
    results, figures = _results(sweep), dict[str, float]()
    for name, row in results.methods.items():
        key = name if name == "best" else row.method
        figures[key] = max(figures.get(key, 0), (row.target if results.targets else row.source) or 0)
    return figures | {f"{row.name} weight": row.weight for row in results.leaderboard if row.encoder}


def _mean(each: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {key: fmean(one[key] for one in each) for key in ("best", "zero_shot", "linear_probe")}


def _audited(name: str, settings: list[str]) -> dict[str, Any]:
    from orchestrator.sweep.audit import summarise

    sweep = _sweep("auto", name, settings, audit=True)
    audit, figures = Audit.read(sweep / "audit.json"), _rows(sweep)
    assert audit is not None
    targets = {trial.number: trial.target for trial in audit.trials}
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
