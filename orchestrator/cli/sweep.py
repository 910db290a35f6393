"""The commands that need a cluster: `sweep`, `run`, `study` and `audit`."""

import json
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import orchestrator
from orchestrator.cli.status import print_failures, print_results, print_study
from orchestrator.console.display import Display
from orchestrator.console.terminal import duration, say, say_where
from orchestrator.errors import SweepFailed
from orchestrator.runtime.start import log_file
from orchestrator.spec.reading import read_spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.studies import StudyFolder
from orchestrator.sweep.request import planned
from orchestrator.tracking.connection import display_uri
from orchestrator.tracking.mirror import OFF
from widin.core.errors import InputError


def sweep(spec: str, assignments: Sequence[str], **options: Any) -> None:
    began = time.time()
    finished = orchestrator.run_sweep(spec, assignments, **options)
    folder = SweepFolder.open(finished.folder)
    print_failures(folder.trials())
    print_results(folder)
    _print_ending(folder.place, options["storage"], options["tracking_uri"], began)


def study(spec: str, assignments: Sequence[str], as_json: bool, **options: Any) -> None:
    began = time.time()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        finished = orchestrator.run_study(spec, assignments, **options)
        folder = StudyFolder.open(finished.folder)
        print_study(folder)
        _print_ending(folder.place, options["storage"], options["tracking_uri"], began)
    if as_json:
        click.echo(json.dumps(finished.results, indent=1))
    if failed := folder.results().failed:
        raise SweepFailed(f"{len(failed)} fold(s) gave no result. The same command tries them again.")


def _print_ending(folder: Place, storage: str, tracking_uri: str | None, began: float) -> None:
    ui = "widin-orch ui" + ("" if storage == "runs" else f" --storage {shlex.quote(storage)}")
    say_where(MLflow=display_uri(tracking_uri) if tracking_uri and tracking_uri != OFF else ui)
    say(f"Ray log  {log_file(folder)}", f"Done in {duration(time.time() - began)}")


def audit(location: str, address: str | None) -> None:
    from orchestrator.sweep.audit import run_audit
    from orchestrator.sweep.resuming import as_stored

    folder = SweepFolder.open(location)
    if not (folder / "spec.yaml").exists():
        raise InputError(f"{folder / 'spec.yaml'} is missing. Run the sweep again to rewrite it.")
    with Display() as display, tempfile.TemporaryDirectory() as scratch:
        copy, record = Path(scratch, "spec.yaml"), folder.record()
        copy.write_bytes((folder / "spec.yaml").read())
        spec, document = read_spec(copy)
        assert record is not None
        plan = planned(as_stored(spec, folder, record), document, display, sweep=folder)
        found = run_audit(plan, folder, address, display)
        best = max(found.trials, key=lambda trial: trial.target)
        display.say(f"Chosen: trial {found.chosen}, with {best.target - found.regret:.1f} on the targets")
        display.say(f"Best on the targets: trial {best.number}, with {best.target:.1f}")
        correlation = "undefined" if found.spearman is None else f"{found.spearman:.2f}"
        display.say(
            f"Regret: {found.regret:.1f} points. Rank correlation over {len(found.trials)} trials: {correlation}"
        )
        if plan.spec.search.average > 1:
            display.say(
                "These are single trials. The saved model averages several: `status` gives its accuracy."
            )
        display.say(f"Written: {folder / 'audit.json'}, and a plot in {folder / 'report.html'}")
