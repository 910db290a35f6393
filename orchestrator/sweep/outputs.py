"""Writes what a finished sweep hands over: its results, its best spec, its model and its report."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.parquet as pq

from orchestrator.compare.figures import gather_exhibits
from orchestrator.compare.rows import Repeat, train_rows, winning_changes
from orchestrator.compare.summary import Summary
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.spec.document import to_yaml
from orchestrator.spec.schema import Spec
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import BEST, Results
from orchestrator.storage.scratch import scratch_folder
from widin.core.settings import assign
from widin.model import classifier


def spec_yaml(spec: Spec) -> str:
    """With every `extends` and `--set` applied and every path absolute, so that it runs from anywhere."""
    tree = spec.model_dump(mode="json", exclude_unset=True)
    return to_yaml({"name": spec.name, "data": tree["data"]} | tree)


def conclude(
    session: Session, sweep: SweepFolder, trials: list[TrialRecord], notes: Sequence[str]
) -> Results:
    changes = winning_changes(session, trials)
    rows = train_rows(session, changes, trials)
    summary, winner = Summary(session, rows), rows[BEST].repeats[0]
    predictions = summary.predictions()
    results = off_main_thread(lambda: summary.results(trials, notes, session.plan.cautions))
    exhibits = gather_exhibits(session, winner, predictions)

    # results.json is written last, so that it never describes another model than the one beside it.
    for stale in ("results.json", *(["audit.json"] if _differs(results, sweep) else [])):
        (sweep / stale).remove()
    table = io.BytesIO()
    pq.write_table(predictions, table)
    (sweep / "predictions.parquet").write(table.getvalue())
    exhibits.write(sweep / "exhibits.json")
    (sweep / "best.yaml").write(_best_yaml(session.plan.spec, changes, results))
    _save_model(session.plan.spec, winner, results, sweep)
    results.write(sweep / "results.json")
    return results


def _differs(results: Results, sweep: SweepFolder) -> bool:
    stored = Results.read(sweep / "results.json")
    return stored is None or stored.trials != results.trials


def _best_yaml(spec: Spec, changes: Mapping[str, Any], results: Results) -> str:
    tree = spec.model_dump(mode="json", exclude_unset=True)
    for key, value in {
        **changes,
        "name": f"{spec.name[:90]}-best",
        "search": {"select": spec.search.select},
    }.items():
        assign(tree, key, value)
    heading = f"# Trial {results.best_trial}. {results.selection_note}\n"
    heading += "# Train it again with: widin-orch run best.yaml\n"
    return heading + spec_yaml(Spec.model_validate(tree))


def _save_model(spec: Spec, winner: Repeat, results: Results, sweep: SweepFolder) -> None:
    about = {"method": winner.recipe.method, "encoder": winner.recipe.encoders.image}
    about |= results.model_dump(include={"name", "selection", "source", "saved_model"})
    with scratch_folder() as scratch:
        (draft := scratch / "model").mkdir()
        classifier.save(winner.model, results.classes, draft, about, pixel_range=spec.data.pixel_range)
        files = [path for path in draft.rglob("*") if path.is_file()]
        (sweep / "model").remove()
        for path in sorted(files, key=lambda path: path.name == classifier.DESCRIPTION):
            (sweep / "model" / path.relative_to(draft).as_posix()).write(path.read_bytes())
