"""The commands that need a cluster: `sweep`, `run` and `audit`."""

import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.cli.check import planned
from orchestrator.cli.status import print_results
from orchestrator.console.display import Display
from orchestrator.console.terminal import duration
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.tracking import default_uri, display_uri
from widin.core.errors import InputError


def sweep(
    spec: str,
    assignments: Sequence[str],
    trials: int | None,
    storage: str,
    address: str | None,
    tracking_uri: str | None,
    search: bool,
    began: float,
) -> None:
    place = Place.parse(storage)
    with Display() as display:
        plan = planned(
            spec, [*assignments, *([f"search.trials={trials}"] if trials else [])], display, search=search
        )
        from orchestrator.sweep.lifecycle import log_file, run_sweep

        folder = run_sweep(plan, place, address, tracking_uri or default_uri(place), display, began)
        print_results(folder, display.console)
        ui = "widin-orch ui" + ("" if storage == "runs" else f" --storage {shlex.quote(storage)}")
        display.say(f"MLflow   {display_uri(tracking_uri) if tracking_uri else ui}")
        display.say(f"Ray log  {log_file(folder)}")
        display.say(f"Done in {duration(time.time() - began)}")


def audit(location: str, address: str | None) -> None:
    from orchestrator.sweep.audit import run_audit

    folder = SweepFolder.open(location)
    if not (folder / "spec.yaml").exists():
        raise InputError(f"{folder / 'spec.yaml'} is missing. Run the sweep again to rewrite it.")
    with Display() as display, tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "spec.yaml")
        spec.write_bytes((folder / "spec.yaml").read())
        plan = planned(str(spec), (), display)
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
