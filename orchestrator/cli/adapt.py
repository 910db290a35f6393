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
from orchestrator.console.terminal import new_console, table


def adapt(sweep: str, assignments: Sequence[str], as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        found = orchestrator.open_sweep(sweep).adapt(overrides=assignments, **options)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    outcome, console = Outcome.model_validate(found), new_console()
    for note in outcome.notes:
        console.print(f"Note: {note}", style="dim", soft_wrap=True)
    shares = shares_table(outcome.drift)
    console.print(table(shares.header, shares.rows, shares.title))
    for sentence in on_drift(outcome.drift):
        console.print(sentence, soft_wrap=True)
    for sentence in verdict(outcome):
        console.print(sentence, style="bold", soft_wrap=True)
    console.print(f"Model    {outcome.model}\nReport   {outcome.report}", soft_wrap=True)
    if outcome.run:
        console.print(f"MLflow   runs:/{outcome.run}/model", soft_wrap=True)
    if asked := outcome.asked:
        console.print(
            f"To label {asked.images:,} image(s), open {asked.page} or fill in {asked.table}. "
            "Then run adapt again with --labels and that table.",
            soft_wrap=True,
        )
