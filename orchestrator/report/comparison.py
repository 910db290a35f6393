"""Several sweeps side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.report import result_plots
from orchestrator.report.choice import chosen_settings, model_sentence
from orchestrator.report.rendering import render, setting
from orchestrator.report.tables import MISSING, Table, comparison_tables, over_seeds, row_label
from orchestrator.report.verdicts import read_predictions, read_results, verdict
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import SweepFolder, SweepRecord
from orchestrator.storage.results import BEST, Results
from widin.core.settings import is_within

_ORACLE_WARNING = "In sweeps marked (oracle) the targets guided the choice, so their figures are optimistic."


class _Sweep(NamedTuple):
    label: str
    record: SweepRecord | None
    results: Results
    predictions: pa.Table


def comparison_page(folders: Sequence[SweepFolder]) -> str:
    sweeps = _read(list({str(folder.place): folder for folder in folders}.values()))
    # One row a sweep: its choice. Tables and the verdict then work as they do for methods.
    rows = {
        sweep.label: (best := sweep.results.methods[BEST]).model_copy(
            update={"label": f"{sweep.label}: {best.label}"}
        )
        for sweep in sweeps
    }
    oracle = any(sweep.results.selection == "oracle" for sweep in sweeps)
    headline = "These sweeps were tested on different images, so their figures cannot be ranked."
    table, ranking = _overview(sweeps), None
    if _same_test_images(sweeps):
        rules = "; ".join(f"{sweep.label} by {sweep.results.selection}" for sweep in sweeps) + "."
        joint = sweeps[0].results.model_copy(
            update={
                "methods": rows,
                "published": {},
                "leaderboard": [],
                "selection": "each sweep's own",
                "selection_note": rules,
            }
        )
        headline = verdict(joint, pa.concat_tables(map(_chosen_predictions, sweeps)))
        table = comparison_tables(joint)[0]
        ranking = result_plots.ranking(joint)
    return render(
        "comparison.html",
        verdict=headline,
        warnings=[_ORACLE_WARNING] if oracle else [],
        table=table,
        ranking=ranking,
        differences=_differences(sweeps),
        sweeps=[
            (
                label,
                model_sentence(results.members),
                verdict(results, predictions),
                comparison_tables(results)[0],
            )
            for label, _, results, predictions in sweeps
        ],
    )


def _read(folders: list[SweepFolder]) -> list[_Sweep]:
    all_results = [read_results(folder) for folder in folders]
    names = [results.name for results in all_results]
    sweeps = []
    for folder, results in zip(folders, all_results, strict=True):
        # A row's key must not be taken for another sweep's, or for a search's choice.
        label = results.name if [*names, BEST].count(results.name) == 1 else str(folder.place)
        label += " (oracle)" if results.selection == "oracle" else ""
        sweeps.append(_Sweep(label, folder.record(), results, read_predictions(folder)))
    return sweeps


def _same_test_images(sweeps: list[_Sweep]) -> bool:
    """A domain's fingerprint covers its files, labels and splits."""
    tests = set()
    for _, record, results, _ in sweeps:
        if record is None:
            return False
        domains = sorted(results.targets) or results.sources
        tests.add((results.source, *((domain, record.data.get(domain)) for domain in domains)))
    return len(tests) == 1


def _chosen_predictions(sweep: _Sweep) -> pa.Table:
    rows = sweep.predictions.filter(pc.field("method") == BEST)
    rows = rows.set_column(2, "domain", rows["domain"].cast(pa.string()))
    return rows.set_column(0, "method", pa.repeat(sweep.label, len(rows)))


def _overview(sweeps: list[_Sweep]) -> Table:
    rows = []
    for sweep in sweeps:
        results, best = sweep.results, sweep.results.methods[BEST]
        rows.append(
            [
                f"{sweep.label}: {row_label(best)}"
                + f" (by {results.measure})" * (results.measure != "accuracy"),
                results.selection,
                results.source,
                over_seeds(best.on("source"), best.seeds),
                ", ".join(results.targets) or MISSING,
                over_seeds(best.on("target"), best.seeds),
            ]
        )
    header = ["Sweep", "Selection", "Source", "On the source", "Targets", "Target mean"]
    return Table(
        "Accuracy (%) of each sweep's choice", header, rows, ["Mean ± standard deviation over seeds."]
    )


def _differences(sweeps: list[_Sweep]) -> Table:
    settings = list(map(_winners_settings, sweeps))
    rows = [
        [
            key,
            *(without_credentials(setting(values[key])) if key in values else MISSING for values in settings),
        ]
        for key in sorted({key for values in settings for key in values})
        if any(values.get(key) != settings[0].get(key) for values in settings)
    ]
    return Table("How the winners differ", ["Setting", *(sweep.label for sweep in sweeps)], rows)


def _winners_settings(sweep: _Sweep) -> dict[str, Any]:
    """The sentence about each model says what its further heads and members are."""
    settings = sweep.record.settings | chosen_settings(sweep.record, sweep.results) if sweep.record else {}
    left_out = ["name", "search", "compare", "candidates", "published", "members", "blend.average_with"]
    return {key: value for key, value in settings.items() if not is_within(key, left_out)}
