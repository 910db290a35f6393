"""The saved model's training curves, under the names of the parts that they belong to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.report.canvas import GREY, colour, short, tile, tiles
from orchestrator.report.choice import encoder_name, listed, saved_trials, trials_named
from orchestrator.storage.records import Curves, TrialRecord
from orchestrator.storage.results import Results, Training
from widin.recipe.rules import RULES

MOST_TILES = 8


class CurveGroup(NamedTuple):
    heading: str
    tiles: list[str]
    has_others: bool
    """Other trials are drawn behind."""


def curve_groups(results: Results, leaders: Sequence[TrialRecord]) -> list[CurveGroup]:
    """One for each stage on each encoder."""
    saved, several = saved_trials(results.members), sum(len(member.heads) for member in results.members) > 1
    # A trial's own curves may be those of one fold, or of one of its heads.
    comparable = RULES[results.selection].images != "folds" and not several
    others = [trial.curves for trial in leaders if comparable and trial.number not in saved]
    groups = []
    for heading, stage, lines in _parts(results, several):
        behind = [own for curves in others if (own := _by_stage(curves).get(stage))]
        groups.append(CurveGroup(heading, _draw(lines, behind), bool(behind)))
    return groups


def kinds_without_curves(results: Results) -> list[str]:
    trained = {head.kind for training in results.trainings for head in training.heads}
    kinds = dict.fromkeys(head.kind for member in results.members for head in member.heads)
    return [kind for kind in kinds if trained and kind not in trained]


def _parts(results: Results, several: bool) -> Iterator[tuple[str, str, dict[str, Curves]]]:
    """(heading, stage, curves by the label of their line). `several` says that the model has more than one head."""
    alike: defaultdict[tuple[str, str], list[Training]] = defaultdict(list)
    for training in results.trainings:
        alike[training.encoder, training.stage].append(training)
    for (encoder, stage), trainings in alike.items():
        heads = [head for training in trainings for head in training.heads]
        kinds, trials = listed([head.kind for head in heads]), trials_named([head.trial for head in heads])
        yield (
            f"Stage '{stage}' on {encoder_name(encoder)}, for the {kinds} ({trials})",
            stage,
            _lines(trainings),
        )
    for stage, curves in _by_stage(results.curves).items():
        owner = "one of the model's heads (this sweep did not store which)" if several else "the saved model"
        yield f"Stage '{stage}', for {owner}", stage, {"": curves}


def _lines(trainings: Sequence[Training]) -> dict[str, Curves]:
    labels = [trials_named([head.trial for head in training.heads]) for training in trainings]
    if len(set(labels)) < len(labels):
        labels = [f"{at + 1}: {trainings[at].heads[0].kind}, {label}" for at, label in enumerate(labels)]
    return {label: training.curves for label, training in zip(labels, trainings, strict=True)}


def _by_stage(curves: Curves) -> dict[str, Curves]:
    stages: defaultdict[str, Curves] = defaultdict(dict)
    for key, curve in curves.items():
        stage, _, name = key.partition("/")
        if curve:
            stages[stage][name] = curve
    return dict(stages)


@tiles
def _draw(lines: Mapping[str, Curves], behind: Sequence[Curves]) -> Iterator[Figure]:
    names = dict.fromkeys(name for curves in lines.values() for name, curve in curves.items() if curve)
    for name in [*names][:MOST_TILES]:
        figure, axes = tile(name, "epoch")
        for curve in filter(None, (other.get(name) for other in behind)):
            axes.plot(*np.array(curve).T, color=GREY, linewidth=0.7, alpha=0.6)
        for place, (label, curves) in enumerate(lines.items()):
            if line := curves.get(name):
                style = "-" if len(line) > 1 else "o"
                axes.plot(*np.array(line).T, style, color=colour(place), label=short(label))
        if len(lines) > 1:
            axes.legend(fontsize=7)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        yield figure
