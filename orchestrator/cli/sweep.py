"""The commands that need a cluster: `sweep`, `run` and `audit`."""

import shlex
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.cli.check import planned
from orchestrator.cli.status import print_failures, print_results
from orchestrator.console.display import Display
from orchestrator.console.terminal import duration
from orchestrator.errors import StorageError
from orchestrator.spec.plan import read_spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.sweep.identity import read_as_begun
from orchestrator.tracking import OFF, default_uri, display_uri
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
    assignments = [*assignments, *([f"search.trials={trials}"] if trials else [])]
    with Display() as display:
        if not search and (idle := _search_keys(assignments)):
            display.warn(f"`run` does not search, so it ignores {', '.join(idle)}. To search, use `sweep`.")
        name, stored = read_spec(spec, assignments, search=search)[0].name, None
        # A storage that cannot be read is refused further on, with the reason.
        with suppress(StorageError):
            stored = SweepFolder(place / "sweeps" / name).record()
        given, document = read_as_begun(spec, assignments, stored, search)
        if document.earlier:
            display.say(
                f"Note: the bundled spec has changed since the sweep '{name}' began, and the sweep goes on "
                "under its stored settings. For the new ones, give it another name with --set name=NAME."
            )
        plan = planned(given, document, display)
        # Only now, so that a bad spec is refused before Ray is even imported.
        from orchestrator.sweep.lifecycle import log_file, run_sweep

        folder = run_sweep(plan, place, address, tracking_uri or default_uri(place), display, began)
        print_failures(folder.trials(), display.console)
        print_results(folder, display.console)
        ui = "widin-orch ui" + ("" if storage == "runs" else f" --storage {shlex.quote(storage)}")
        display.say(f"MLflow   {display_uri(tracking_uri) if tracking_uri and tracking_uri != OFF else ui}")
        display.say(f"Ray log  {log_file(folder)}")
        display.say(f"Done in {duration(time.time() - began)}")


def _search_keys(assignments: Sequence[str]) -> list[str]:
    keys = dict.fromkeys(one.partition("=")[0].strip() for one in assignments)
    return [
        "--trials" if key == "search.trials" else key
        for key in keys
        if key.startswith("search.") and key != "search.select"
    ]


def audit(location: str, address: str | None) -> None:
    from orchestrator.sweep.audit import run_audit

    folder = SweepFolder.open(location)
    if not (folder / "spec.yaml").exists():
        raise InputError(f"{folder / 'spec.yaml'} is missing. Run the sweep again to rewrite it.")
    with Display() as display, tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "spec.yaml")
        spec.write_bytes((folder / "spec.yaml").read())
        plan = planned(*read_as_begun(str(spec), (), folder.record()), display)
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
