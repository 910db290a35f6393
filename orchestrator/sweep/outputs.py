"""Writes what a finished sweep hands over: its results, its best spec, its model and its report."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq

from orchestrator.compare.figures import gather_exhibits
from orchestrator.compare.rows import train_rows
from orchestrator.compare.summary import Summary
from orchestrator.compare.trust import calibrated
from orchestrator.compare.winner import choose_winner
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.schema import Spec
from orchestrator.spec.warnings import data_warnings
from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import BEST, FINAL_MODEL, Results
from orchestrator.storage.scratch import scratch_folder
from widin.core.settings import assign
from widin.methods.ensemble import Ensemble
from widin.model.calibration import Calibration, Presence
from widin.model.description import DESCRIPTION
from widin.model.folder import save
from widin.model.scoring import Model
from widin.recipe.encoders import KEYS
from widin.recipe.sections import Recipe


def conclude(
    session: Session,
    sweep: SweepFolder,
    trials: list[TrialRecord],
    notes: Sequence[str],
    warnings: Sequence[str] = (),
) -> Results:
    chosen = choose_winner(session, trials)
    rows = train_rows(session, chosen, trials)
    summary, winner = Summary(session, rows), rows[BEST].repeats[0]
    predictions = summary.predictions()
    results = off_main_thread(
        lambda: summary.results(trials, notes, [*warnings, *data_warnings(session.plan)])
    )
    results.leaderboard = chosen.leaderboard
    calibration, results.trust = off_main_thread(lambda: calibrated(session, winner))
    exhibits = gather_exhibits(session, winner, predictions)
    # One that is there already is fitted again, so that it never belongs to an earlier winner.
    wants_final = session.plan.spec.final_fit or (sweep / FINAL_MODEL).exists()
    final = off_main_thread(lambda: _final_fit(session, winner.ensemble)) if wants_final else None

    # results.json is written last, so that it never describes another model than the one beside it.
    for stale in ("results.json", *(["audit.json"] if _differs(results, sweep) else [])):
        (sweep / stale).remove()
    table = io.BytesIO()
    pq.write_table(predictions, table)
    (sweep / "predictions.parquet").write(table.getvalue())
    exhibits.write(sweep / "exhibits.json")
    (sweep / "best.yaml").write(_best_yaml(session.plan.spec, rows[BEST].changes, results))
    about = _about(winner.ensemble.settings, results)
    scored = about | {"saved_model": results.saved_model.model_dump()}
    _save_model(session, winner.model, calibration, scored, sweep / "model")
    if final:
        results.final_model_images = sum(sum(results.counts[source].values()) for source in results.sources)
        # It has no images left to be calibrated on, and a tower that was fine-tuned again has other class means.
        borrowed = calibration if _towers(final) == _towers(winner.model) else None
        _save_model(session, final, borrowed, about | {"scored": False}, sweep / FINAL_MODEL)
    results.write(sweep / "results.json")
    return results


def _towers(model: Model) -> list[str]:
    return [member.tower.fingerprint for member in model.members]


def _differs(results: Results, sweep: SweepFolder) -> bool:
    stored = Results.read(sweep / "results.json")
    return stored is None or stored.trials != results.trials


def _best_yaml(spec: Spec, changes: Mapping[str, Any], results: Results) -> str:
    tree = spec.model_dump(mode="json", exclude_unset=True)
    for key, value in {
        **(spec.candidates[changes["candidate"]].changes if "candidate" in changes else {}),
        **changes,
        "name": f"{spec.name[:90]}-best",
        "search": {"select": spec.search.select},
    }.items():
        assign(tree, key, value)
    for name, key in KEYS.items() if spec.candidates else ():
        if key in changes:  # It was searched, and a spec must agree with its own candidate.
            tree["candidates"][tree["candidate"]][name] = changes[key]
    heading = f"# Trial {results.best_trial}. {results.selection_note}\n"
    heading += "# Train it again with: widin-orch run best.yaml\n"
    return heading + spec_yaml(spec.rebuilt(tree))


def _final_fit(session: Session, winner: Ensemble) -> Model:
    """The winner's settings, on the source's validation and test images too."""
    everything = session.plan.index.of_sources("train", "val", "test")
    with needed("The final fit", "The trials are kept."):
        return replace(winner, task=replace(session.task, train=everything, validation=None)).fit(
            session.pipeline()
        )


def _about(recipe: Recipe, results: Results) -> dict[str, Any]:
    members = [member.model_dump(include={"encoder", "weight"}) for member in results.members]
    about = {"method": recipe.method, "encoder": recipe.encoders.image} | (
        {"members": members} if len(members) > 1 else {}
    )
    return about | results.model_dump(include={"name", "selection", "source"})


def _save_model(
    session: Session,
    model: Model,
    calibration: Calibration | Presence | None,
    about: dict[str, Any],
    folder: Place,
) -> None:
    plan = session.plan
    with scratch_folder() as scratch:
        draft = scratch / "model"
        save(model, plan.index.classes, draft, about, plan.spec.data.pixel_range, calibration)
        files = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
        folder.remove()
        # The description vouches for the rest, so it goes last.
        for names in (files - {DESCRIPTION}, [DESCRIPTION]):
            in_parallel(lambda name: (folder / name).write((draft / name).read_bytes()), names)
