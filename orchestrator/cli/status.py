"""The commands that read a sweep: `status` and `report`."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from orchestrator.console.terminal import new_console, table, trials_table
from orchestrator.report.opening import Opening, opening
from orchestrator.report.page import compare_sweeps, write_report, write_study_report
from orchestrator.report.study_table import study_table
from orchestrator.report.tables import Table, comparison_tables
from orchestrator.report.verdicts import failures, read_predictions, read_verdict, stored_results
from orchestrator.storage.activity import NOW, Now
from orchestrator.storage.lease import holder
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import FINAL_MODEL
from orchestrator.storage.studies import StudyFolder


def status(location: str) -> None:
    if study := StudyFolder.at(location):
        print_study(study, new_console())
        return
    sweep, console = SweepFolder(Place.parse(location)), new_console()
    if (driver := holder(sweep / "lease.json")) and sweep.record() is None:
        console.print(f"{sweep.place.name}: starting ({driver})", style="bold")
        return
    record, trials = SweepFolder.open(location).record(), sweep.trials()
    assert record is not None
    state = f"running ({driver})" if driver else "stopped" if record.state == "running" else record.state
    console.print(f"{record.name}: {state}. Selection: {record.selection}", style="bold")
    if record.error:
        console.print(record.error, style="red", soft_wrap=True)
    for line in now.lines if driver and (now := Now.read(sweep / NOW)) else ():
        console.print(line, soft_wrap=True)
    if trials:
        console.print(trials_table(trials, max(record.trials, len(trials)), most=50))
    print_failures(trials, console)
    if record.state != "complete" and not driver:
        console.print("Its command, run again, goes on from here.")
    print_results(sweep, console)


def print_failures(trials: Sequence[TrialRecord], console: Console) -> None:
    if failed := [trial for trial in trials if trial.state == "failed"]:
        console.print(f"\n{len(failed)} of {len(trials)} trials failed:", style="bold red")
    for reason, numbers in failures(failed):
        console.print(f"  Trial {', '.join(map(str, numbers))}: {reason}", style="red", soft_wrap=True)


def print_results(sweep: SweepFolder, console: Console) -> None:
    if (results := stored_results(sweep)) is None:
        return
    main, *others = comparison_tables(results)
    for shown in (main, *others):
        _print_table(shown.spelled_out(between="\n"), console)
    notes = [note for other in others for note in other.footnotes if note not in main.footnotes]
    explained = "In brackets are 95% intervals. " * bool(main.intervals) + "The report explains the tables."
    for note in dict.fromkeys([explained, *notes, *results.notes]):
        console.print(note, style="dim", soft_wrap=True)
    _print_opening(opening(sweep, results, read_predictions(sweep)), console)
    for label, name in (
        ("Report", "report.html"),
        ("Results", "results.json"),
        ("Best", "best.yaml"),
        ("Model", "model"),
    ):
        console.print(f"{label:<8} {sweep / name}", soft_wrap=True)
    if results.final_model_images:
        final = (
            f"{sweep / FINAL_MODEL} (trained on all {results.final_model_images:,} source images; not scored)"
        )
        console.print(f"Final    {final}", soft_wrap=True)


def _print_opening(top: Opening, console: Console) -> None:
    console.print()
    if top.alarm:
        console.print(top.alarm, style="bold red", soft_wrap=True)
    for line in (top.model, *top.quality):
        console.print(line, style="bold", soft_wrap=True)
    for warning in top.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    console.print()
    for purpose, command in top.steps:
        console.print(f"{purpose + ':':<18}{command}", soft_wrap=True)
    if top.steps:
        console.print()


def print_study(study: StudyFolder, console: Console) -> None:
    results = study.results()
    _print_table(whole := study_table(results).spelled_out(), console)
    for note in (*whole.footnotes, *results.notes):
        console.print(note, style="dim", soft_wrap=True)
    for warning in results.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    for fold in results.failed:
        console.print(f"The fold {fold.sweep} failed: {fold.error}", style="red", soft_wrap=True)
    console.print(f"\n{results.verdict}\n", style="bold", soft_wrap=True)
    for label, name in (("Report", "report.html"), ("Results", "results.json"), ("Tables", "tables")):
        console.print(f"{label:<8} {study.place / name}", soft_wrap=True)


def _print_table(shown: Table, console: Console) -> None:
    rows = [
        [Text(cell, "bold" if (down, across) in shown.bold else "") for across, cell in enumerate(row)]
        for down, row in enumerate(shown.rows)
    ]
    console.print()
    console.print(table(shown.header, rows, shown.title))


def report(locations: Sequence[str], output: Path | None) -> None:
    console = new_console()
    if len(locations) > 1:
        output = output or Path("comparison.html")
        compare_sweeps([*map(SweepFolder.open, locations)], output)
        console.print(f"Report   {output}", soft_wrap=True)
        return
    if study := StudyFolder.at(locations[0]):
        write_study_report(study)
        page = study.place / "report.html"
    else:
        write_report(sweep := SweepFolder.open(locations[0]))
        page = sweep / "report.html"
        console.print(f"{read_verdict(sweep)}\nTables   {sweep / 'tables'}", soft_wrap=True)
    if output:
        Place.parse(output).write(page.read())
    console.print(f"Report   {output or page}", soft_wrap=True)
