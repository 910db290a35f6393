"""What the report and the terminal lead with: what the model is, how good it is, and what to do next."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pyarrow as pa

from orchestrator.report.choice import model_sentence
from orchestrator.report.tables import ORACLE_NOTE
from orchestrator.report.verdicts import against_the_rest, scored_on
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, NOTHING_LEARNT, Results

FEW_SURE = 50
"""In percent."""


@dataclass(frozen=True)
class Opening:
    alarm: str | None
    """Why the model must not be used. It comes before all else."""
    model: str
    quality: list[str]
    warnings: list[str]
    steps: list[tuple[str, str]]
    """(purpose, command)."""
    python: str | None
    """Code that loads the model."""


def opening(sweep: SweepFolder, results: Results, predictions: pa.Table) -> Opening:
    alarm = next((text for text in results.warnings if text.startswith(NOTHING_LEARNT)), None)
    warnings = [ORACLE_NOTE] * (results.selection == "oracle")
    warnings += [text for text in results.warnings if text != alarm]
    if (record := sweep.record()) and record.state in ("failed", "interrupted"):
        warnings.append(f"The sweep's latest start ended as {record.state}. These are its earlier results.")
    quality = [_accuracy(results), _balance(results), against_the_rest(results, predictions), _sure(results)]
    return Opening(
        alarm=alarm,
        model=model_sentence(results.members),
        quality=[*filter(None, quality)],
        warnings=warnings,
        steps=[] if alarm else _steps(sweep.place, results),
        python=None if alarm else _python(sweep.place),
    )


def _accuracy(results: Results) -> str:
    saved = results.saved_model
    figures = [f"{saved.target:.1f}% on {scored_on(results)}"] if saved.target is not None else []
    figures += [f"{saved.source:.1f}% on the source's test images"] if saved.source is not None else []
    if not figures:
        return "It was not scored, because there are no test images."
    return f"Its {results.measure} is {', and '.join(figures)}."


def _balance(results: Results) -> str | None:
    if (balanced := results.methods[BEST].balanced.get(results.role)) is None:
        return None
    return (
        f"Always answering the largest class would get {results.majority_share[results.role]:.1f}%. "
        f"With every class counting the same, the model averages {balanced.mean:.1f}%."
    )


def _sure(results: Results) -> str | None:
    shares = [results.trust[domain].sure for domain in results.targets if domain in results.trust]
    if not shares or fmean(shares) >= FEW_SURE:
        return None
    return (
        f"It marks {fmean(shares):.0f}% of its answers on the targets as sure, by a bar that the source set."
    )


def _steps(sweep: Place, results: Results) -> list[tuple[str, str]]:
    model, folder = (shlex.quote(_as_typed(place)) for place in (sweep / "model", sweep))
    steps = [("Classify images", f"widin-orch predict {model} IMAGES")]
    if results.measure == "accuracy":
        steps.append(("Fit a new domain", f"widin-orch adapt {folder} IMAGES --output adapted"))
    return steps


def _python(folder: Place) -> str:
    path = json.dumps(_as_typed(folder / "model" if folder.local else folder), ensure_ascii=False)
    if folder.local:
        return f'import widin\nwidin.load({path}).predict(["photo.jpg"])'
    return f'import orchestrator\norchestrator.open_sweep({path}).model().predict(["photo.jpg"])'


def _as_typed(place: Place) -> str:
    if place.local and place.local.parent.is_relative_to(Path.cwd()):
        return str(place.local.relative_to(Path.cwd()))
    return without_credentials(str(place))
