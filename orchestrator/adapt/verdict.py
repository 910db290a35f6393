"""What `adapt` found, in the words that the terminal, the report and MLflow share."""

from orchestrator.adapt.record import Outcome
from orchestrator.adapt.request import MOST_ASKED
from orchestrator.report.tables import Table
from widin.adaptation.checking import Check
from widin.adaptation.drift import Drift
from widin.adaptation.sure import Sure
from widin.evaluation.scorecard import Accuracy

MOST_ROWS = 30


def verdict(outcome: Outcome) -> list[str]:
    """The first sentence says what the saved model is."""
    if outcome.kept_original and outcome.check:
        first = (
            f"The original model is kept, because the labels show that adapting is worse: it mended "
            f"{outcome.check.gained} of the labelled images and spoilt {outcome.check.lost}."
        )
    else:
        labels = f"{outcome.labels:,} label(s)" if outcome.labels else "no labels"
        first = (
            f"Adapted to {outcome.images:,} image(s) with {labels}. "
            f"It changes {outcome.drift.changed:.0f}% of the original model's answers."
        )
    strangers = f"{outcome.no_class:,} labelled image(s) show none of the classes, and are in no accuracy."
    return [
        first,
        _on_accuracy(outcome.check, outcome.kept_original),
        *[strangers] * bool(outcome.no_class),
        *([_on_sure(outcome.sure, outcome.images - outcome.labels)] if outcome.sure else []),
    ]


def _on_accuracy(check: Check | None, kept_original: bool) -> str:
    if check is None:
        return "Without labels its accuracy is unknown."
    if check.adapted is None or check.original is None:
        return "Its accuracy is unknown, because no labelled image of a class was picked at random."
    saved, other = (check.original, check.adapted) if kept_original else (check.adapted, check.original)
    return (
        f"Accuracy: {_with_interval(saved)}, on {saved.images:,} labelled image(s) that were not chosen for being "
        f"hard, each held out in turn. "
        f"The {'adapted' if kept_original else 'original'} model gets {_with_interval(other)}."
    )


def _with_interval(found: Accuracy) -> str:
    return f"{found.accuracy:.0f}% (95% interval {found.interval[0]:.0f} to {found.interval[1]:.0f})"


def _on_sure(sure: Sure, unlabelled: int) -> str:
    if sure.min_score is not None:
        return (
            f"Sure now means {sure.wanted:g}% right: {sure.passing:.0f}% of the images pass, with a score of "
            f"{sure.min_score:.3f} or more. "
            f"Of the {sure.labelled:,} labelled images with such a score, {sure.right:,} were right."
        )
    unset = f"No cut is set for {sure.wanted:g}% right, so sure keeps the original's cuts."
    if sure.more_labels is None:
        return f"{unset} Even the surest answers are wrong too often. Label more images, or ask for less."
    way = (
        f"add --ask {min(sure.more_labels, MOST_ASKED)}"
        if sure.more_labels <= unlabelled
        else "that takes more images"
    )
    return f"{unset} It needs about {sure.more_labels:,} more label(s): {way}."


def on_drift(drift: Drift) -> list[str]:
    found = []
    for swallower in drift.swallowers:
        shares = drift.shares[swallower.name]
        taken = ", ".join(f"'{name}'" for name in swallower.takes_from) or "other classes"
        found.append(
            f"The original model calls {shares.original:.0f}% of the images '{swallower.name}', which was "
            f"{shares.training:.0f}% of its training. Unless that class is commoner here, it swallows {taken}."
        )
    if drift.distance:
        found.append(
            f"The median image is {drift.distance.median:.1f} standard deviations from the source's classes, and "
            f"{drift.distance.unfamiliar:.0f}% are unfamiliar to the original model. Of the source's own, about 4% are."
        )
    return found


def shares_table(drift: Drift) -> Table:
    shares, title = drift.shares, "Class shares (%)"
    names = list(shares)
    if len(names) > MOST_ROWS:
        names.sort(key=lambda name: -abs(shares[name].original - shares[name].training))
        title += f": the {MOST_ROWS} of {len(shares):,} that moved most"
    rows = [[name, *(f"{share:.1f}" for _, share in shares[name])] for name in names[:MOST_ROWS]]
    return Table(title, ["Class", "In training", "Original's answers", "New answers"], rows)
