"""Writes what a finished sweep hands over: its results, its best spec and its model."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq

from orchestrator.compare.budget import winner_within_budget
from orchestrator.compare.figures import gather_exhibits
from orchestrator.compare.predictions import predictions_of
from orchestrator.compare.rows import train_rows
from orchestrator.compare.summary import Summary
from orchestrator.compare.trust import calibrated
from orchestrator.errors import needed
from orchestrator.report.importance import importances
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.schema import Origin, Spec
from orchestrator.spec.warnings import data_warnings
from orchestrator.storage.activity import Board
from orchestrator.storage.models import storing
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import BEST, FINAL_MODEL, Results
from orchestrator.sweep.draft import Draft
from orchestrator.sweep.origin import origin_of
from widin.core.pictures import Chained, Pictures
from widin.core.settings import assign
from widin.methods.ensemble import Ensemble
from widin.model.calibration import Calibration, Presence
from widin.model.description import DESCRIPTION
from widin.model.folder import save
from widin.model.scoring import Model
from widin.model.seen import marks_of
from widin.recipe.encoders import KEYS
from widin.recipe.sections import Recipe


def conclude(
    session: Session,
    sweep: SweepFolder,
    trials: list[TrialRecord],
    notes: Sequence[str],
    warnings: Sequence[str],
) -> Draft:
    chosen, budget = winner_within_budget(session, trials)
    rows = train_rows(session, chosen, trials)
    winner, index = rows[BEST].repeats[0], session.plan.index
    predictions = predictions_of(rows, index.test_sets(), session.task.kind)
    warnings = [*warnings, *data_warnings(session.plan)]
    saved = [trial for _, trial in chosen.trials]
    results = off_main_thread(lambda: Summary(session, rows).results(trials, saved, notes, warnings))
    results.leaderboard, results.budget = chosen.leaderboard, budget
    calibration, results.trust = off_main_thread(lambda: calibrated(session, winner))
    exhibits = gather_exhibits(session, winner, predictions)
    # One that is there already is fitted again, so that it never belongs to an earlier winner.
    wants_final = session.plan.spec.final_fit or (sweep / FINAL_MODEL / DESCRIPTION).exists()
    final = off_main_thread(lambda: _final_fit(session, winner.ensemble)) if wants_final else None

    results.spent, results.importance = Board(sweep.place).spending(), importances(results.trials)
    draft, table = Draft.of(sweep), io.BytesIO()
    if (stored := Results.read(sweep / "results.json")) and stored.trials == results.trials:
        with suppress(FileNotFoundError):
            (draft / "audit.json").write((sweep / "audit.json").read())
    pq.write_table(predictions, table)
    (draft / "predictions.parquet").write(table.getvalue())
    exhibits.write(draft / "exhibits.json")
    origin = origin_of(session.plan, session.task.precision, session.task.int8)
    (draft / "best.yaml").write(_best_yaml(session.plan.spec, rows[BEST].changes, results, origin))
    results.saved_model.precision = [member.tower.precision for member in winner.model.members]
    about = _about(winner.ensemble.settings, results)
    peeked = [index.select(target, "test") for target in index.targets if results.selection == "oracle"]

    def store(
        name: str, model: Model, trust: Calibration | Presence | None, seen: Pictures, **more: Any
    ) -> None:
        marks, pixel_range = marks_of(Chained([seen, *peeked]).digests), session.plan.spec.data.pixel_range
        classes = index.classes  # So that the whole index does not travel to the worker.

        def write(_: object) -> None:
            with storing(draft.place / name, draft / name, draft.storage) as folder:
                save(model, classes, folder, about | more, pixel_range, trust, marks)

        off_main_thread(lambda: session.dispatcher().where_towers_are(write, "save"))

    model = off_main_thread(lambda: winner.ensemble.with_vectors(session.pipeline()))
    store(
        "model",
        model,
        calibration,
        index.of_sources("train", "val"),
        saved_model=results.saved_model.model_dump(),
    )
    if final:
        everything = index.of_sources("train", "val", "test")
        results.final_model_images = len(everything)
        # It has no images left to be calibrated on, and a tower that was fine-tuned again has other class means.
        borrowed = calibration if _towers(final) == _towers(winner.model) else None
        store(FINAL_MODEL, final, borrowed, everything, scored=False)
    results.write(draft / "results.json")
    return draft


def _towers(model: Model) -> list[str]:
    return [member.tower.fingerprint for member in model.members]


def _best_yaml(spec: Spec, changes: Mapping[str, Any], results: Results, origin: Origin) -> str:
    tree = spec.model_dump(mode="json", exclude_unset=True)
    for key, value in {
        **(spec.candidates[changes["candidate"]].changes if "candidate" in changes else {}),
        **changes,
        "name": f"{spec.name[:90]}-best",
        "search": {"select": spec.search.select},
        "origin": origin.model_dump(exclude_defaults=True),
    }.items():
        assign(tree, key, value)
    for name, key in KEYS.items() if spec.candidates else ():
        if key in changes:  # It was searched, and a spec must agree with its own candidate.
            tree["candidates"][tree["candidate"]][name] = changes[key]
    heading = f"# Trial {results.members[0].heads[0].trial}. {results.selection_note}\n"
    heading += "# Train it again with: widin-orch run best.yaml\n"
    return heading + spec_yaml(spec.rebuilt(tree))


def _final_fit(session: Session, winner: Ensemble) -> Model:
    """The winner's settings, on the source's validation and test images too."""
    everything = session.plan.index.of_sources("train", "val", "test")
    with needed("The final fit", "The trials are kept."):
        return replace(winner, task=session.task.on(everything)).with_vectors(session.pipeline())


def _about(recipe: Recipe, results: Results) -> dict[str, Any]:
    members = [member.model_dump(include={"encoder", "weight"}) for member in results.members]
    about = {"method": recipe.method, "encoder": recipe.encoders.image} | (
        {"members": members} if len(members) > 1 else {}
    )
    return about | results.model_dump(include={"name", "selection", "source"})
