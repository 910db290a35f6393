"""What the MLflow runs of a sweep should hold, as pure functions of its records."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from orchestrator.report.choice import searched_keys
from orchestrator.report.formats import markdown_text, to_markdown
from orchestrator.report.opening import Opening
from orchestrator.report.tables import comparison_tables
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import Curves, SweepRecord, TrialRecord, leading_first
from orchestrator.storage.results import MethodResult, Results, Spread
from widin.core.hashing import digest_of
from widin.recipe.rules import RULES

SWEEP_ID = "widin.sweep_id"
TRIAL = "widin.trial"
STATE = "widin.state"
REASON = "widin.reason"
WINNER = "widin.winner"
COLOUR = "mlflow.runColor"
DESCRIPTION = "mlflow.note.content"
CHOSEN = "chosen/"
LEADERBOARD = "trials"
TRAINING_VIEW = "workflowType=machine_learning"
"""Without it in its address, a page of the UI is laid out for language models."""
LONGEST_VALUE = 5000
"""The least that a parameter or a tag may hold on any MLflow server."""

_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
}
_ORACLE = "oracle (the target domains guided the choice)"


class Point(NamedTuple):
    """MLflow stores a point once, however often it is sent, so no field may depend on the clock."""

    key: str
    value: float
    timestamp: int
    step: int = 0


@dataclass(frozen=True)
class Outcome:
    results: Results
    opening: Opening
    winners: list[int]
    written: float
    """When the results were stored: MLflow shows a metric's latest value."""


class ModelCard(NamedTuple):
    """What a logged model says of itself."""

    description: str
    params: dict[str, str]
    points: list[Point]


class Parent(NamedTuple):
    experiment: str
    run: str
    uri: str
    """Of the tracking store, without credentials."""

    @property
    def links(self) -> str:
        home = f"#/experiments/{self.experiment}"
        return (
            f"[Leaderboard]({home}/runs?{TRAINING_VIEW}&viewStateShareKey={LEADERBOARD}) · "
            f"[Report]({home}/runs/{self.run}/artifacts/report.html?{TRAINING_VIEW}) · "
            f"[Model]({home}/models?{TRAINING_VIEW})"
        )

    def after_links(self, *paragraphs: str) -> str:
        """The links are left as they are: the leaderboard's has a "key" that is no secret."""
        return "\n\n".join([self.links, *map(without_credentials, paragraphs)])


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    started: int
    ended: int | None
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]


def legal_key(*parts: str) -> str:
    """Joins the parts with `/`. A part that had to change ends in a hash of what it was."""
    key = "/".join(map(_legal_part, parts))
    return key if len(key) <= 240 else f"{key[:230]}-{digest_of(key)[:8]}"


def _legal_part(part: str) -> str:
    legal = re.sub(r"[^\w.\- ]", "_", part).strip(" .")
    return part if part and legal == part else f"{legal}-{digest_of(part)[:8]}"


def trial_content(sweep: SweepRecord, trial: TrialRecord, parent: Parent, won: bool) -> RunContent:
    state = "interrupted" if not trial.finished and sweep.state != "running" else trial.state
    moment = _milliseconds(trial.ended or trial.started)
    curves = dict(trial.curves)
    if trial.rungs:
        curves["pruning/objective"] = sorted(trial.rungs.items())
    seconds = trial.ended and trial.ended - trial.started
    # The UI's Compare opens on the first metric.
    figures = {"objective": trial.objective, "loss": trial.loss, **trial.metrics, "seconds": seconds}
    points = [
        Point(legal_key(*key.split("/")), value, moment)
        for key, value in figures.items()
        if value is not None and key not in curves
    ]
    tags = {**_provenance(sweep), TRIAL: str(trial.number), STATE: state, DESCRIPTION: parent.links}
    if reason := _reason(trial, state):
        tags |= {REASON: _text(reason), DESCRIPTION: parent.after_links(_verbatim(reason))[:LONGEST_VALUE]}
    elif state == "complete":
        tags[DESCRIPTION] = parent.after_links(_about_curves(sweep, trial))
    if won:
        tags |= {WINNER: "true", COLOUR: "#e07b00"}
    return RunContent(
        name=_run_name(trial.number) + ("" if state in ("running", "complete") else f" ({state})"),
        status=_STATUS[state],
        started=_milliseconds(trial.started),
        ended=None if state == "running" else _milliseconds(trial.ended or sweep.ended or trial.started),
        params=_params(trial.params),
        tags=tags,
        points=[*points, *_curve_points(curves, moment)] if trial.finished else [],
    )


def sweep_content(sweep: SweepRecord, outcome: Outcome | None, parent: Parent | None) -> RunContent:
    """The parent run. `parent` is None until it has been created."""
    tags = {
        **_provenance(sweep),
        STATE: sweep.state,
        "widin.trials": str(sweep.trials),
        DESCRIPTION: _describe(sweep, outcome, parent) if parent else "",
    }
    # A parameter can never change. The number of trials can, and so can the winner.
    unsettled = {*searched_keys(sweep), "search.trials"}
    params = _params({key: value for key, value in sweep.settings.items() if key not in unsettled})
    if outcome:
        tags |= {CHOSEN + key: value for key, value in chosen_params(outcome).items()}
        tags |= {
            "widin.best_trial": str(outcome.results.best_trial),
            "widin.model": _text(outcome.opening.model),
        }
    return RunContent(
        name=sweep.name + (" (oracle)" if sweep.selection == "oracle" else ""),
        status=_STATUS[sweep.state],
        started=_milliseconds(sweep.started),
        ended=None if sweep.state == "running" else _milliseconds(sweep.ended or sweep.started),
        params=params,
        tags=tags,
        points=list(_result_points(outcome.results, _milliseconds(outcome.written))) if outcome else [],
    )


def chosen_params(outcome: Outcome) -> dict[str, str]:
    """The searched values of each trial in the saved model. Where it has several, under the trial's name."""
    trials = [trial for trial in outcome.results.trials if trial.number in outcome.winners]
    return {
        legal_key(*[_run_name(trial.number)] * (len(trials) > 1), key): _text(value)
        for trial in trials
        for key, value in trial.params.items()
    }


def model_card(outcome: Outcome | None, parent: Parent) -> ModelCard:
    snippet = loading_snippet(parent.uri, parent.run)
    if outcome is None:
        return ModelCard(parent.after_links(snippet), {}, [])
    saved, moment = outcome.results.saved_model, _milliseconds(outcome.written)
    figures = {"source": saved.source, "target": saved.target, "domain": saved.domains}
    points = [*points_of({outcome.results.measure: figures}, moment)]
    description = parent.after_links(markdown_text(outcome.opening.model), snippet)
    return ModelCard(description[:LONGEST_VALUE], chosen_params(outcome), points)


def leaderboard(results: Results | None) -> str:
    """A saved view of the UI's table of runs: best first, with the searched parameters."""
    searched = (
        leading_first(sorted({key for trial in results.trials for key in trial.params})) if results else []
    )
    columns = [
        "metrics.`objective`",
        "metrics.`loss`",
        f"tags.`{WINNER}`",
        *(f"params.`{legal_key(k)}`" for k in searched[:15]),
    ]
    return json.dumps({"orderByKey": "metrics.`objective`", "orderByAsc": False, "selectedColumns": columns})


def progress_points(trials: Mapping[int, TrialRecord], complete: bool) -> Iterator[Point]:
    """The objective, and the best so far, by trial. It ends before the first trial that may yet finish."""
    best = -math.inf
    for number in sorted(trials) if complete else count():
        trial = trials.get(number)
        if trial is None or not (complete or trial.finished):
            return
        if trial.state == "complete" and trial.objective is not None:
            best = max(best, trial.objective)
            moment = _milliseconds(trial.ended or trial.started)
            yield Point("search/objective", trial.objective, moment, number)
            yield Point("search/best_objective", best, moment, number)


def _result_points(results: Results, moment: int) -> Iterator[Point]:
    for trial in results.trials:
        # So that the parent stays near the top of a table that is sorted by objective.
        if trial.number == results.best_trial and trial.objective is not None:
            yield Point("objective", trial.objective, moment)
    yield from method_points(results.methods, moment)
    yield from points_of(results.model_dump(include={"spent"}), moment)


def method_points(methods: Mapping[str, MethodResult], moment: int) -> Iterator[Point]:
    def means(spreads: Mapping[str, Spread]) -> dict[str, float]:
        return {name: spread.mean for name, spread in spreads.items()}

    for name, row in methods.items():
        figures = row.model_dump(include={"source", "source_std", "target", "target_std"})
        figures |= {"balanced": means(row.balanced), "domain": means(row.domains)}
        figures["detail"] = {title: means(columns) for title, columns in row.details.items()}
        yield from points_of(figures, moment, under=("result", name))


def points_of(
    figures: Mapping[str, Any], moment: int, step: int = 0, under: Sequence[str] = ()
) -> Iterator[Point]:
    """One for each number in nested dictionaries. The names that lead to it are its key."""
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from points_of(value, moment, step, (*under, name))
        elif value is not None:
            yield Point(legal_key(*under, name), value, moment, step)


def _curve_points(curves: Curves, moment: int) -> Iterator[Point]:
    for name, curve in curves.items():
        key = legal_key(*name.split("/"))
        yield from (Point(key, value, moment, epoch) for epoch, value in curve)


def _provenance(sweep: SweepRecord) -> dict[str, str]:
    tags = {
        SWEEP_ID: sweep.id,
        "widin.selection": _ORACLE if sweep.selection == "oracle" else sweep.selection,
        "widin.data_fingerprint": digest_of(sweep.data)[:16],
        "mlflow.source.name": "widin-orch",
    }
    if sweep.precision:
        tags["widin.auto_precision"] = sweep.precision
    tags |= {legal_key("revision", *model.split("/")): commit for model, commit in sweep.revisions.items()}
    for group, values in {"version": sweep.versions, "data": sweep.data, "encoder": sweep.encoders}.items():
        tags |= {legal_key(group, name): value for name, value in values.items()}
    return tags


def _run_name(trial: int) -> str:
    return f"trial-{trial:03d}"


def _about_curves(sweep: SweepRecord, trial: TrialRecord) -> str:
    if not any(trial.curves.values()):
        return "This trial has no training curve, because nothing in it is trained in epochs."
    if RULES[sweep.selection].images == "folds":
        return "Its curves, under Model metrics, are of its last fold. The report has the saved model's."
    return "Its curves, under Model metrics, are of each stage's last run. The report has the saved model's."


def _reason(trial: TrialRecord, state: str) -> str | None:
    if state == "interrupted":
        return "The sweep stopped during this trial. It runs again when the sweep resumes."
    if state == "pruned":
        where = f" at projector epoch {max(trial.rungs)}" if trial.rungs else ""
        return trial.error or f"Pruned{where}: its objective was behind the other trials'."
    return trial.error


def _describe(sweep: SweepRecord, outcome: Outcome | None, parent: Parent) -> str:
    parts = []
    if sweep.state != "complete":
        earlier = " The results are from when it last finished." if outcome else ""
        parts.append(f"State: {sweep.state}.{earlier}")
    if sweep.error:
        parts.append(_verbatim(sweep.error[:1000]))
    if outcome:
        top = outcome.opening
        parts += [
            *(f"**{markdown_text(text)}**" for text in (top.alarm, top.model) if text),
            *map(markdown_text, [" ".join(top.quality), *top.warnings]),
            loading_snippet(parent.uri, parent.run),
            to_markdown(comparison_tables(outcome.results)[0]),
        ]
    text = parent.after_links(*parts)
    if len(text) > LONGEST_VALUE:
        return text[: LONGEST_VALUE - 50].rpartition("\n")[0] + "\n\nThe rest is in report.html."
    return text


def loading_snippet(uri: str, run_id: str) -> str:
    return _verbatim(
        "import mlflow\n"
        f"mlflow.set_tracking_uri({json.dumps(uri)})\n"
        f'model = mlflow.pyfunc.load_model("runs:/{run_id}/model")\n'
        'model.predict([open("photo.jpg", "rb").read()])'
    )


def _verbatim(text: str) -> str:
    """An indented block, which nothing in the text can close."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _params(values: Mapping[str, Any]) -> dict[str, str]:
    return {legal_key(key): _text(value) for key, value in values.items()}


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return without_credentials(text)[:LONGEST_VALUE]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
