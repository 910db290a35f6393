"""Trials and results as terminal text. Users' words are never read as markup."""

import sys
import time
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.storage.records import Scalar, TrialRecord, leading_first, ranked

STATE_STYLES = {"running": "cyan", "complete": "", "pruned": "dim", "failed": "red"}
PLAIN_WIDTH = 200


def new_console(stderr: bool = False, plain: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty() and not plain
    return Console(
        markup=False,
        emoji=False,
        highlight=False,
        stderr=stderr,
        force_jupyter=False,
        # A notebook sets FORCE_COLOR, but cannot move the cursor.
        force_terminal=None if is_terminal else False,
        width=None if is_terminal else PLAIN_WIDTH,
    )


def say(*lines: str, style: str | None = None) -> None:
    """To standard output. No line is broken, so that a path or a command can be copied."""
    for line in lines:
        new_console().print(line, style=style, soft_wrap=True)


def say_where(**places: object) -> None:
    say(*(f"{label:<8} {place}" for label, place in places.items()))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes >= 60 else f"{minutes}:{rest:02d}"


def value_text(value: Scalar) -> str:
    return "default" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]], title: str | None = None) -> Table:
    """The first column is set left, and the others right."""
    result = Table(
        box=box.SIMPLE_HEAD,
        title=title and Text(title, "bold"),
        title_justify="left",
        pad_edge=False,
        collapse_padding=True,
    )
    for position, name in enumerate(header):
        result.add_column(Text(name), justify="right" if position else "left", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    return result


def trial_line(trial: TrialRecord) -> str:
    params = " ".join(f"{key}={value_text(value)}" for key, value in trial.params.items())
    outcome = trial.error or ("" if trial.objective is None else f"objective {trial.objective:.2f}")
    parts = (f"Trial {trial.number} {trial.state} in {_elapsed(trial)}", outcome, params)
    return " | ".join(filter(None, parts))


def trials_table(trials: list[TrialRecord], total: int, most: int) -> Table:
    """The latest trials, and always the best."""
    best = ranked(trials)[:1]
    latest = sorted(trials, key=lambda trial: trial.number)[-most:]
    shown = {trial.number: trial for trial in (*best, *latest)}
    keys = leading_first(dict.fromkeys(key for trial in shown.values() for key in trial.params))

    def row(trial: TrialRecord) -> list[Text]:
        objective = "" if trial.objective is None else f"{trial.objective:.2f}"
        cells = [f"{trial.number}{' *' if trial in best else ''}", trial.state, objective, _elapsed(trial)]
        cells += [value_text(trial.params[key]) if key in trial.params else "" for key in keys]
        return [Text(cell, "bold green" if trial in best else STATE_STYLES[trial.state]) for cell in cells]

    header = [
        "#",
        "state",
        "objective",
        "time",
        *(key.replace(".", ".\n").replace("_", "\n") for key in keys),
    ]
    title = f"Trials: {sum(trial.finished for trial in trials)} of {total} finished (* best)"
    return table(header, [row(shown[number]) for number in sorted(shown)], title)


def _elapsed(trial: TrialRecord) -> str:
    return duration((trial.ended or time.time()) - trial.started)
