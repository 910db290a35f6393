"""Brings one sweep's MLflow runs up to its records. Any step may be cut short and made again."""

import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from orchestrator.report.choice import saved_trials
from orchestrator.report.opening import opening
from orchestrator.report.verdicts import read_predictions, stored_results
from orchestrator.runtime.overrides import attribute
from orchestrator.storage.activity import Activity
from orchestrator.storage.records import SweepFolder, SweepRecord, TrialRecord
from orchestrator.tracking import artifacts
from orchestrator.tracking.connection import BETWEEN_COMMITS_SECONDS, display_uri, open_experiment
from orchestrator.tracking.live import LIVE, OBJECTIVE_TO_COME, RUNNING, live_points
from orchestrator.tracking.runs import (
    CHOSEN,
    COLOUR,
    DESCRIPTION,
    LEADERBOARD,
    LONGEST_VALUE,
    REASON,
    STATE,
    SWEEP_ID,
    TRIAL,
    WINNER,
    Outcome,
    Parent,
    Point,
    RunContent,
    chosen_params,
    leaderboard,
    legal_key,
    model_card,
    progress_points,
    sweep_content,
    trial_content,
)
from orchestrator.tracking.transaction import one_commit
from widin.core.hashing import digest_of

TRIALS_A_COMMIT = 50
PARENT = "mlflow.parentRunId"
ATTEMPT = "widin.attempt_started"
# These are written last, so each vouches for what it names.
MIRRORED = "widin.mirrored"
MIRRORED_POINTS = "widin.mirrored_points"
MIRRORED_FILES = "widin.mirrored_files"
_LAYOUT = 3
"""Raise it when the parent run's content changes, so that stored sweeps are mirrored again."""


@dataclass
class _KnownRun:
    id: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    has_metrics: bool
    """Those of a finished trial."""
    has_objective: bool

    @classmethod
    def of(cls, run: Run) -> "_KnownRun":
        data = run.data
        has_metrics = any(
            not key.startswith(f"{LIVE}/") and not math.isnan(value) for key, value in data.metrics.items()
        )
        has_objective = OBJECTIVE_TO_COME.key in data.metrics
        return cls(
            run.info.run_id, run.info.status, dict(data.params), dict(data.tags), has_metrics, has_objective
        )


class Writer:
    """It reads what MLflow holds once. After any error, make a new one: a request may have landed."""

    def __init__(self, client: MlflowClient, sweep: SweepRecord, artifact_root: str | None) -> None:
        self._client, self._uri = client, display_uri(client.tracking_uri)
        self._outcome: Outcome | None = None
        self._epochs_sent: dict[str, int] = {}
        self._experiment = open_experiment(client, sweep.name, artifact_root)
        self._runs = self._find_runs(sweep.id)
        """By trial number as text, and the parent under None."""
        for replaced in sweep.replaces:
            self._end_runs(replaced)

    def write_sweep(self, folder: SweepFolder, sweep: SweepRecord) -> None:
        outcome = self._outcome = _outcome_of(folder)
        files = artifacts.describe(folder / "results.json")
        digest = digest_of(sweep.model_dump(mode="json"), files, self._uri, _LAYOUT)[:16]
        run = self._runs.get(None) or self._create(None, sweep_content(sweep, None, None))
        if run.tags.get(MIRRORED) == digest:
            return
        content = sweep_content(sweep, outcome, self._parent)
        # Earlier releases gave the parent the values of its first winner.
        current = content.params | (chosen_params(outcome) if outcome else {})
        content.tags["widin.folder"] = str(folder.place)
        for key, first in run.params.items():
            # MLflow cannot change a parameter, but a sweep may resume with other resources.
            now, tag = current.get(key, first), legal_key("changed", key)
            if now != first or tag in run.tags:
                content.tags[tag] = now
        view = f"mlflow.sharedViewState.{LEADERBOARD}"
        self._client.set_experiment_tag(
            self._experiment, view, leaderboard(outcome.results if outcome else None)
        )
        self._fill(run, content, digest)

    def write_trials(
        self, sweep: SweepRecord, trials: Sequence[TrialRecord], written: Callable[[], None]
    ) -> None:
        """`written` is called after each."""
        for first in range(0, len(trials), TRIALS_A_COMMIT):
            time.sleep(BETWEEN_COMMITS_SECONDS if first else 0)
            with one_commit(self._client) as joined, attribute(self, "_client", joined):
                for trial in trials[first : first + TRIALS_A_COMMIT]:
                    self._write_trial(sweep, trial)
                    written()

    def _write_trial(self, sweep: SweepRecord, trial: TrialRecord) -> None:
        won = self._outcome is not None and trial.number in self._outcome.winners
        content = trial_content(sweep, trial, self._parent, won)
        content.tags[PARENT] = self._runs[None].id
        # Versions are left out: a trial that is mirrored keeps those that it ran under.
        digest = digest_of(trial.model_dump(mode="json"), content.status, content.tags[PARENT], won)[:16]
        run = self._runs.get(str(trial.number))
        if run and (run.tags.get(MIRRORED), run.status) == (digest, content.status):
            return
        # A run's own start time cannot change, so it stays that of the first attempt.
        content.tags[ATTEMPT] = str(content.started)
        if run and _holds_another_attempt(run, content):
            self._discard(run)
            run = None
        if run and run.tags.get(ATTEMPT) != content.tags[ATTEMPT]:
            self._set_tag(run, ATTEMPT, content.tags[ATTEMPT])
        note = run.tags.get(DESCRIPTION) if run and REASON not in run.tags | content.tags else None
        if note not in (None, self._parent.links):
            content.tags[DESCRIPTION] = str(note)  # It may be someone's own.
        if run is None and content.ended is not None:
            # It saves a request. The status is written last, and vouches too.
            content.tags[MIRRORED] = digest
        self._fill(run or self._create(str(trial.number), content), content, digest)

    def write_progress(self, sweep: SweepRecord, trials: Mapping[int, TrialRecord]) -> None:
        parent = self._runs[None]
        sent = int(parent.tags.get(MIRRORED_POINTS, 0))
        if points := list(islice(progress_points(trials, sweep.state == "complete"), sent, None)):
            self._client.log_batch(parent.id, metrics=as_metrics(points), synchronous=True)
            self._set_tag(parent, MIRRORED_POINTS, str(sent + len(points)))

    def write_live(self, activities: Iterable[Activity], lines: Sequence[str]) -> None:
        by_run: dict[str, list[Point]] = {}
        for activity in activities:
            if run := self._runs.get(None if activity.trial is None else str(activity.trial)):
                sent = self._epochs_sent.get(activity.id, 0)
                points = by_run.setdefault(run.id, [])
                if activity.trial is not None and not (run.has_objective or run.has_metrics):
                    points.append(OBJECTIVE_TO_COME)
                    run.has_objective = True
                points.extend(live_points(activity, sent))
                if not activity.rank:
                    self._epochs_sent[activity.id] = activity.done
        for run_id, points in by_run.items():
            self._client.log_batch(run_id, metrics=as_metrics(points), synchronous=True)
        parent, text = self._runs[None], "\n".join(lines)[:LONGEST_VALUE]
        if parent.tags.get(RUNNING, "") != text:
            self._set_tag(parent, RUNNING, text)

    def write_files(self, folder: SweepFolder) -> None:
        parent = self._runs[None]
        sent = json.loads(parent.tags.get(MIRRORED_FILES, "{}"))
        card, stamps = model_card(self._outcome, self._parent), artifacts.stamps(folder)
        if artifacts.MODEL in stamps:
            stamps[artifacts.MODEL] += digest_of(card.description, card.params)[:8]
        for name, stamp in stamps.items():
            if sent.get(name) == stamp:
                continue
            if name == artifacts.MODEL:
                artifacts.log_model(self._client, parent.id, folder / name, card)
            else:
                artifacts.upload(self._client, parent.id, folder / name)
            sent[name] = stamp
            self._set_tag(parent, MIRRORED_FILES, json.dumps(sent))

    @property
    def _parent(self) -> Parent:
        return Parent(self._experiment, self._runs[None].id, self._uri)

    def _find_runs(self, sweep_id: str) -> dict[str | None, _KnownRun]:
        found: dict[str, Run] = {}
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment], f"tags.`{SWEEP_ID}` = '{sweep_id}'", page_token=token
            )
            found |= {run.info.run_id: run for run in page}
            if not (token := page.token):
                break
        runs: dict[str | None, _KnownRun] = {}
        # A request that timed out can land late and leave a twin. Every writer keeps the same one.
        for run in sorted(
            map(_KnownRun.of, found.values()), key=lambda run: (MIRRORED not in run.tags, run.id)
        ):
            if runs.setdefault(run.tags.get(TRIAL), run) is not run:
                self._discard(run)
        return runs

    def _end_runs(self, sweep_id: str) -> None:
        for run in self._find_runs(sweep_id).values():
            if run.status == "RUNNING":
                self._set_tag(run, STATE, "interrupted")
                self._client.set_terminated(run.id, "KILLED")

    def _create(self, trial: str | None, content: RunContent) -> _KnownRun:
        run = self._client.create_run(self._experiment, content.started, content.tags, content.name)
        self._runs[trial] = _KnownRun.of(run)
        return self._runs[trial]

    def _fill(self, run: _KnownRun, content: RunContent, digest: str) -> None:
        params = {key: value for key, value in content.params.items() if key not in run.params}
        tags = {"mlflow.runName": content.name, **content.tags}
        # What was said of an earlier attempt, or of an earlier winner, no longer holds.
        chosen = [key for key in run.tags if key.startswith(CHOSEN)]
        for key in (REASON, *chosen, *((WINNER, COLOUR) if WINNER in run.tags else ())):
            if key in run.tags and key not in tags:
                self._client.delete_tag(run.id, key)
                del run.tags[key]
        self._client.log_batch(
            run.id,
            metrics=as_metrics(content.points),
            params=[Param(key, value) for key, value in params.items()],
            tags=[RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
            synchronous=True,
        )
        if content.ended is not None:
            self._client.set_terminated(run.id, content.status, content.ended)
        elif run.status != content.status:
            self._client.update_run(run.id, content.status)
        if MIRRORED not in tags:
            self._set_tag(run, MIRRORED, digest)
        run.status = content.status
        run.params |= params
        run.tags |= tags
        run.has_metrics |= bool(content.points)

    def _set_tag(self, run: _KnownRun, key: str, value: str) -> None:
        self._client.set_tag(run.id, key, value, synchronous=True)
        run.tags[key] = value

    def _discard(self, run: _KnownRun) -> None:
        self._client.set_terminated(run.id, "KILLED")
        self._client.delete_run(run.id)


def _outcome_of(folder: SweepFolder) -> Outcome | None:
    files = artifacts.describe(folder / "results.json")
    if not files or (results := stored_results(folder)) is None:
        return None
    top = opening(folder, results, read_predictions(folder))
    return Outcome(results, top, saved_trials(results.members), files[0].modified)


def _holds_another_attempt(run: _KnownRun, content: RunContent) -> bool:
    """Parameters and metrics cannot be taken back, so a trial whose record was lost needs a new run."""
    other_params = not run.params.items() <= content.params.items()
    return other_params or (run.has_metrics and run.tags.get(ATTEMPT) != str(content.started))


def as_metrics(points: Iterable[Point]) -> list[Metric]:
    return [Metric(*point) for point in points]
