"""`adapt`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import click

import orchestrator
from orchestrator.adapt.record import Outcome
from orchestrator.adapt.verdict import on_drift, shares_table, verdict
from orchestrator.console.terminal import new_console, say, say_where, table


def adapt(sweep: str, assignments: Sequence[str], as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        found = orchestrator.open_sweep(sweep).adapt(overrides=assignments, **options)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    outcome = Outcome.model_validate(found)
    say(*(f"Note: {note}" for note in outcome.notes), style="dim")
    shares = shares_table(outcome.drift)
    new_console().print(table(shares.header, shares.rows, shares.title))
    say(*on_drift(outcome.drift))
    say(*verdict(outcome), style="bold")
    say_where(Model=outcome.model, Report=outcome.report)
    if outcome.run:
        say_where(MLflow=f"runs:/{outcome.run}/model")
    if asked := outcome.asked:
        say(
            f"To label {asked.images:,} image(s), open {asked.page} or fill in {asked.table}. "
            "Then run adapt again with --labels and that table."
        )
