"""Plots of the search: its history, its parameters and its audit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from orchestrator.report.canvas import BLUE, GREY, ORANGE, RED, is_narrow, panels, plot, short, tile, tiles
from orchestrator.report.importance import is_numeric, scored
from orchestrator.storage.results import Audit, Results

_STAR: dict[str, Any] = {"marker": "*", "s": 190, "color": ORANGE, "edgecolors": "white", "zorder": 5}
MOST_PANELS = 8


@plot
def history(results: Results, saved: Sequence[int]) -> Figure | None:
    complete = scored(results.trials)
    if len(results.trials) < 2 or not complete:
        return None
    figure, (axes,) = panels()
    size = _dot_size(len(results.trials))
    numbers, objectives = [trial.number for trial, _ in complete], [value for _, value in complete]
    axes.step(numbers, np.maximum.accumulate(objectives), where="post", color=ORANGE, label="best so far")
    axes.scatter(numbers, objectives, s=size, color=BLUE, alpha=0.8, linewidths=0, label="complete", zorder=3)
    pruned = [
        (t.number, t.objective) for t in results.trials if t.state == "pruned" and t.objective is not None
    ]
    if pruned:
        x, y = np.array(pruned).T
        axes.scatter(x, y, s=size, facecolors="none", edgecolors=GREY, label="pruned")
    if failed := [trial.number for trial in results.trials if trial.state == "failed"]:
        floor = axes.get_xaxis_transform()
        axes.plot(failed, [0] * len(failed), "x", color=RED, transform=floor, clip_on=False, label="failed")
    if starred := [(trial.number, objective) for trial, objective in complete if trial.number in saved]:
        axes.scatter(*np.array(starred).T, label="in the saved model", **_STAR)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel=f"objective ({results.selection})")
    figure.legend(loc="outside upper center", ncols=2 if is_narrow() else 5)
    return figure


@plot
def importance(shares: dict[str, float]) -> Figure | None:
    if not shares:
        return None
    names = list(shares)[:20]
    figure, (axes,) = panels(height=0.7 + 0.27 * len(names))
    bars = axes.barh(range(len(names)), [100 * shares[name] for name in names], color=BLUE, height=0.6)
    axes.bar_label(bars, fmt="%.0f%%", padding=4)
    axes.set_yticks(range(len(names)), [short(name, 24 if is_narrow() else 34) for name in names])
    axes.set(xlim=(0, 100), xlabel="share (%)")
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return figure


@tiles
def slices(results: Results, saved: Sequence[int], first: Sequence[str]) -> Iterator[Figure]:
    """The objective against each parameter, beginning with those named in `first`."""
    complete = scored(results.trials)
    names = list(dict.fromkeys([*first, *(name for trial, _ in complete for name in trial.params)]))
    for name in names[:MOST_PANELS] if len(complete) > 1 else ():
        figure, axes = tile(name)
        trials = [(trial, objective) for trial, objective in complete if name in trial.params]
        places = _lay_out(axes, [trial.params[name] for trial, _ in trials])
        objectives = [objective for _, objective in trials]
        axes.scatter(places, objectives, s=_dot_size(len(trials)), color=BLUE, alpha=0.7, linewidths=0)
        for place, (trial, objective) in zip(places, trials, strict=True):
            if trial.number in saved:
                axes.scatter([place], [objective], **_STAR)
        yield figure


@plot
def audit(audited: Audit, selection: str, measure: str) -> Figure:
    figure, (axes,) = panels(height=3.4)
    x, y = np.array([(trial.objective, trial.target) for trial in audited.trials]).T
    axes.scatter(x, y, s=_dot_size(len(x)), color=BLUE, alpha=0.7, linewidths=0, label="trial")
    axes.axhline(y.max(), color=GREY, linestyle="--", linewidth=1, label="best on the targets")
    for trial in audited.trials:
        if trial.number == audited.chosen:
            axes.scatter([trial.objective], [trial.target], label="highest objective", **_STAR)
    axes.set(xlabel=f"objective ({selection})", ylabel=f"target {measure} (%)")
    figure.legend(loc="outside upper center", ncols=2 if is_narrow() else 3)
    return figure


def _lay_out(axes: Axes, values: list[Any]) -> list[float]:
    """Sets up the x axis for these values, and gives their places on it."""
    if not is_numeric(values):
        choices = sorted(set(map(str, values)))
        labels = [short(choice, 13) for choice in choices]
        crowded = sum(map(len, labels)) > 22
        axes.set_xticks(
            range(len(labels)), labels, rotation=35 * crowded, ha="right" if crowded else "center"
        )
        axes.set_xlim(-0.5, len(choices) - 0.5)
        return [choices.index(str(value)) for value in values]
    if min(values) > 0 and max(values) > 20 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    return values


def _dot_size(count: int) -> int:
    return 30 if count < 100 else 10
