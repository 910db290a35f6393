"""Gathers what the report of one sweep shows. The template leaves out whatever is empty."""

from collections import Counter
from datetime import UTC, datetime

from orchestrator.report import result_plots, search_plots
from orchestrator.report.choice import member_phrase, saved_trials, trials_named
from orchestrator.report.confusion import confusion
from orchestrator.report.curves import curve_groups, kinds_without_curves
from orchestrator.report.exhibits import Exhibits
from orchestrator.report.importance import importances, scored
from orchestrator.report.opening import opening
from orchestrator.report.rendering import render, setting
from orchestrator.report.tables import MISSING, Table, comparison_tables, domain_label, figure
from orchestrator.report.verdicts import failures, read_predictions, verdict
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import SweepFolder, SweepRecord, TrialRecord, leading_first, ranked
from orchestrator.storage.results import Audit, Results

_LEADING_TRIALS = 10


def sweep_page(sweep: SweepFolder, results: Results) -> str:
    record = sweep.record()
    reported = {trial.number for trial in results.trials}
    trials = [trial for trial in sweep.trials() if trial.number in reported]
    leaders = ranked(trials)[:_LEADING_TRIALS]
    exhibits = Exhibits.read(sweep / "exhibits.json") or Exhibits()
    audit = Audit.read(sweep / "audit.json")
    shares = results.importance or importances(results.trials)
    members, predictions = results.members, read_predictions(sweep)
    saved, top = saved_trials(members), opening(sweep, results, predictions)
    return render(
        "sweep.html",
        results=results,
        opening=top,
        members=[(member.weight, member_phrase(member)) for member in members],
        verdict=verdict(results, predictions),
        confusion=confusion(results, predictions),
        trust=_trust(results),
        warnings=top.warnings,
        facts=_facts(results, saved),
        tables=comparison_tables(results),
        ranking=result_plots.ranking(results),
        history=search_plots.history(results, saved),
        ties=_ties(results),
        leaders=_leaders(leaders if len(results.trials) > 1 else [], saved),
        failures=failures(trials),
        importance=search_plots.importance(shares),
        slices=search_plots.slices(results, saved, list(shares)),
        audit=audit,
        audit_plot=audit and search_plots.audit(audit, results.selection, results.measure),
        audit_is_old=audit is not None and _is_old(audit, results),
        curves=curve_groups(results, leaders),
        without_curves=kinds_without_curves(results),
        embeddings=result_plots.embeddings(exhibits.embedding),
        object_size=result_plots.object_size(results.methods),
        exhibits=exhibits,
        counts=_counts(results),
        spent=_spent(results),
        provenance=_provenance(record) if record else {},
    )


def _facts(results: Results, saved: list[int]) -> list[tuple[str, str, str]]:
    """(name, value, remark)."""
    states = Counter(trial.state for trial in results.trials)
    tested = sum(splits.get("test", 0) for splits in results.counts.values())
    return [
        ("Source", results.source, f"{len(results.classes):,} classes; {tested:,} test images in all"),
        ("Trials", f"{len(results.trials):,}", ", ".join(f"{n:,} {state}" for state, n in states.items())),
        ("Selection", results.selection, f"the saved model is from {trials_named(saved)}"),
    ]


def _ties(results: Results) -> int:
    """How many trials share the highest objective."""
    objectives = [objective for _, objective in scored(results.trials)]
    return objectives.count(max(objectives, default=0))


def _leaders(leaders: list[TrialRecord], saved: list[int]) -> Table:
    names = leading_first(sorted({name for trial in leaders for name in trial.params}))
    rows = [
        [
            f"{trial.number} (in the saved model)" if trial.number in saved else str(trial.number),
            figure(trial.objective, digits=2),
            figure(trial.loss, digits=4),
            *(setting(trial.params[name]) if name in trial.params else MISSING for name in names),
        ]
        for trial in leaders
    ]
    return Table("The leading trials", ["Trial", "Objective", "Loss", *names], rows)


def _spent(results: Results) -> Table:
    rows = [
        [stage, f"{spent.runs:,}", figure(spent.seconds / 60), figure(spent.gpu_hours, digits=2)]
        for stage, spent in results.spent.items()
    ]
    note = "Stages that ran side by side each count in full. Those that were stored already count nothing."
    return Table("What the sweep spent", ["Stage", "Runs", "Minutes", "GPU-hours"], rows, [note])


def _trust(results: Results) -> Table:
    rows = [
        [
            domain_label(results, domain),
            figure(trust.calibration_error, digits=3),
            figure(trust.sure),
            figure(trust.sure_accuracy),
        ]
        for domain, trust in results.trust.items()
    ]
    header = ["Domain", "Calibration error", "Sure (%)", "Right among the sure (%)"]
    note = (
        "The calibration error is the average gap between the saved model's scores and how often it is right. "
        "An answer is sure unless its score is low or its image is like none of the classes. "
        "Both were set on the source, without its test images."
    )
    return Table("How far its answers can be trusted", header, rows, [note])


def _is_old(audit: Audit, results: Results) -> bool:
    complete = {trial.number for trial, _ in scored(results.trials)}
    return audit.chosen != results.best_trial or bool(complete - {trial.number for trial in audit.trials})


def _counts(results: Results) -> Table:
    splits = list(dict.fromkeys(split for counts in results.counts.values() for split in counts))
    rows = [
        [domain, *(f"{counts[split]:,}" if counts.get(split) else MISSING for split in splits)]
        for domain, counts in results.counts.items()
    ]
    skipped = [f"Unreadable images left out: {results.skipped_images:,}."] if results.skipped_images else []
    return Table("Images", ["Domain", *splits], rows, skipped)


def _provenance(record: SweepRecord) -> dict[str, dict[str, str]]:
    started = f"{datetime.fromtimestamp(record.started, UTC):%Y-%m-%d %H:%M} UTC"
    return {
        "The spec's settings": {k: without_credentials(setting(v)) for k, v in record.settings.items()},
        "Fingerprints": {f"data: {domain}": digest for domain, digest in record.data.items()}
        | record.encoders,
        "Versions": {**record.versions, **record.revisions, "sweep id": record.id, "started": started},
    }
