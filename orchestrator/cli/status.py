"""The commands that read a sweep: `status` and `report`."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from orchestrator.console.terminal import new_console, say, say_where, table, trials_table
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
        print_study(study)
        return
    sweep = SweepFolder(Place.parse(location))
    if (driver := holder(sweep / "lease.json")) and sweep.record() is None:
        say(f"{sweep.place.name}: starting ({driver})", style="bold")
        return
    record, trials = SweepFolder.open(location).record(), sweep.trials()
    assert record is not None
    state = f"running ({driver})" if driver else "stopped" if record.state == "running" else record.state
    say(f"{record.name}: {state}. Selection: {record.selection}", style="bold")
    if record.error:
        say(record.error, style="red")
    if driver and (now := Now.read(sweep / NOW)):
        say(*now.lines)
    if trials:
        new_console().print(trials_table(trials, max(record.trials, len(trials)), most=50))
    print_failures(trials)
    if record.state != "complete" and not driver:
        say("Its command, run again, goes on from here.")
    print_results(sweep)


def print_failures(trials: Sequence[TrialRecord]) -> None:
    if failed := [trial for trial in trials if trial.state == "failed"]:
        say(f"\n{len(failed)} of {len(trials)} trials failed:", style="bold red")
    for reason, numbers in failures(failed):
        say(f"  Trial {', '.join(map(str, numbers))}: {reason}", style="red")


def print_results(sweep: SweepFolder) -> None:
    if (results := stored_results(sweep)) is None:
        return
    main, *others = comparison_tables(results)
    for shown in (main, *others):
        _print_table(shown.spelled_out(between="\n"))
    notes = [note for other in others for note in other.footnotes if note not in main.footnotes]
    explained = "In brackets are 95% intervals. " * bool(main.intervals) + "The report explains the tables."
    say(*dict.fromkeys([explained, *notes, *results.notes]), style="dim")
    _print_opening(opening(sweep, results, read_predictions(sweep)))
    say_where(Report=sweep / "report.html", Results=sweep / "results.json")
    say_where(Best=sweep / "best.yaml", Model=sweep / "model")
    if images := results.final_model_images:
        say_where(Final=f"{sweep / FINAL_MODEL} (trained on all {images:,} source images; not scored)")


def _print_opening(top: Opening) -> None:
    say("")
    if top.alarm:
        say(top.alarm, style="bold red")
    say(top.model, *top.quality, style="bold")
    _print_warnings(top.warnings)
    say("")
    if top.steps:
        say(*(f"{purpose + ':':<18}{command}" for purpose, command in top.steps), "")


def _print_warnings(warnings: Sequence[str]) -> None:
    say(*(f"Warning: {warning}" for warning in warnings), style="yellow")


def print_study(study: StudyFolder) -> None:
    results = study.results()
    _print_table(whole := study_table(results).spelled_out())
    say(*whole.footnotes, *results.notes, style="dim")
    _print_warnings(results.warnings)
    for fold in results.failed:
        say(f"The fold {fold.sweep} failed: {fold.error}", style="red")
    say(f"\n{results.verdict}\n", style="bold")
    place = study.place
    say_where(Report=place / "report.html", Results=place / "results.json", Tables=place / "tables")


def _print_table(shown: Table) -> None:
    rows = [
        [Text(cell, "bold" if (down, across) in shown.bold else "") for across, cell in enumerate(row)]
        for down, row in enumerate(shown.rows)
    ]
    say("")
    new_console().print(table(shown.header, rows, shown.title))


def report(locations: Sequence[str], output: Path | None) -> None:
    if len(locations) > 1:
        output = output or Path("comparison.html")
        compare_sweeps([*map(SweepFolder.open, locations)], output)
        say_where(Report=output)
        return
    if study := StudyFolder.at(locations[0]):
        write_study_report(study)
        page = study.place / "report.html"
    else:
        write_report(sweep := SweepFolder.open(locations[0]))
        page = sweep / "report.html"
        say(read_verdict(sweep))
        say_where(Tables=sweep / "tables")
    if output:
        Place.parse(output).write(page.read())
    say_where(Report=output or page)
