"""Who won, by how much, and whether it is beyond the noise, in one sentence; and what failed."""

from collections.abc import Sequence

import pyarrow as pa

from orchestrator.report.bootstrap import difference_interval
from orchestrator.report.choice import members_in_settings
from orchestrator.report.tables import images_behind, row_label
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import SweepFolder, TrialRecord
from orchestrator.storage.results import BEST, PATH, PREDICTIONS, MethodResult, Results
from widin.core.errors import InputError
from widin.core.intervals import accuracy_interval


def verdict(results: Results, predictions: pa.Table) -> str:
    if not (scores := ranking_scores(results)):
        return "No method was scored, because there are no test images."
    winner, *others = sorted(scores, key=lambda key: -round(scores[key], 9))
    labels = {key: "the baseline " * row.baseline + row.label for key, row in results.methods.items()}
    name = labels[winner]
    if results.methods[winner].told_target:
        name += ", which was told the target's name,"
    measure = "" if results.ranked_by == "accuracy" else f" by {results.ranked_by},"
    opening = f"On {scored_on(results)},{measure} {name}"

    if not others:
        clauses = [f"{opening} reached {scores[winner]:.1f}%, with no other method to compare it with"]
    elif _gap(scores[winner] - scores[others[0]]) is None:
        clauses = [f"{opening} tied with {labels[others[0]]} at {scores[winner]:.1f}%"]
    else:
        clauses = [
            f"{opening} came first with {scores[winner]:.1f}%, {_gap(scores[winner] - scores[others[0]])} "
            f"ahead of {labels[others[0]]}, {_noise(results, predictions, winner, others[0], explain=True)}"
        ]
    if BEST in others:
        subject = "the search's choice" if len(results.trials) > 1 else "the spec's own method"
        gap = _gap(scores[winner] - scores[BEST])
        fared = f"{subject}, {labels[BEST]}, reached {scores[BEST]:.1f}%"
        if gap and others[0] != BEST:
            fared += f", {gap} behind the first, {_noise(results, predictions, winner, BEST, explain=False)}"
        clauses.append(fared)
    clauses += _caveats(results, results.methods[winner])
    if results.selection == "oracle":
        clauses.append(
            "selection was by oracle, so the targets guided the choice and the figures are optimistic"
        )
    return "; ".join(clauses) + "."


def against_the_rest(results: Results, predictions: pa.Table) -> str | None:
    """The saved model's method against the best other one, in a short sentence."""
    scores = ranking_scores(results)
    if (ours := scores.pop(BEST, None)) is None or not scores:
        return None
    rival = max(scores, key=lambda key: round(scores[key], 9))
    row, seeds = results.methods[rival], results.methods[BEST].seeds
    name = f"the best {'baseline' if row.baseline else 'other method'}, {row_label(row)}"
    measure = f"By {results.ranked_by} it" if results.ranked_by == "balanced accuracy" else "It"
    subject = f"{measure} averages {ours:.1f}% over {seeds} seeds," if seeds > 1 else f"{measure} is"
    if (gap := _gap(abs(ours - scores[rival]))) is None:
        return f"{subject} level with {name}."
    ahead = ours > scores[rival]
    interval = _interval(results, predictions, *((BEST, rival) if ahead else (rival, BEST)))
    noise = "could not be tested" if interval is None else f"is {_against_noise(interval)}"
    return f"{subject} {gap} {'ahead of' if ahead else 'behind'} {name}. The gap {noise}."


def _caveats(results: Results, winner: MethodResult) -> list[str]:
    caveats, role, domains = [], results.role, results.targets or results.sources
    if role in winner.balanced:
        other = (
            f"balanced accuracy is {winner.balanced[role].mean:.1f}%"
            if results.ranked_by == "accuracy"
            else f"plain accuracy is {getattr(winner, role):.1f}%"
        )
        caveats.append(
            f"the first's {other}, and always answering the largest class gets "
            f"{results.majority_share[role]:.1f}% of the images right"
        )
    if copies := sum(results.exact_copies.get(domain, 0) for domain in domains):
        tested = sum(results.counts[domain]["test"] for domain in domains)
        caveats.append(f"{copies:,} of those {tested:,} test images are exact copies of training images")
    return caveats


def failures(trials: Sequence[TrialRecord]) -> list[tuple[str, list[int]]]:
    """The trials that failed, by reason, the commonest first."""
    reasons: dict[str, list[int]] = {}
    for trial in trials:
        if trial.state == "failed":
            reason = without_credentials(trial.error or "No reason was recorded.")
            reasons.setdefault(reason[-1000:], []).append(trial.number)
    return sorted(reasons.items(), key=lambda item: -len(item[1]))


def read_verdict(sweep: SweepFolder) -> str:
    return verdict(read_results(sweep), read_predictions(sweep))


def stored_results(sweep: SweepFolder) -> Results | None:
    if (results := Results.read(sweep / "results.json")) and not results.members:
        results.members = members_in_settings(results, sweep.record(), sweep.trials())
    return results


def read_results(sweep: SweepFolder) -> Results:
    if results := stored_results(sweep):
        return results
    raise InputError(f"{sweep.place} has no results yet. Run the sweep's command again to finish it.")


def read_predictions(sweep: SweepFolder) -> pa.Table:
    """Empty where the file is missing or damaged: the verdict then says that it could not test."""
    import pyarrow.parquet as pq

    try:
        content = pa.BufferReader((sweep / "predictions.parquet").read())
        file = pq.ParquetFile(content, read_dictionary=["method", "domain"])
        return file.read([column for column in file.schema_arrow.names if column != PATH], use_threads=False)
    except (OSError, pa.ArrowInvalid):
        return PREDICTIONS.empty_table()


def ranking_scores(results: Results) -> dict[str, float]:
    """What methods are ranked by, of those that were scored."""
    role, balanced = results.role, results.ranked_by != "accuracy"
    found = {
        key: (balanced and row.balanced.get(role)) or row.on(role) for key, row in results.methods.items()
    }
    return {key: spread.mean for key, spread in found.items() if spread}


def score_interval(results: Results, accuracy: float) -> tuple[float, float] | None:
    images = images_behind(results, results.role, balanced=results.ranked_by != "accuracy")
    return accuracy_interval(accuracy, images) if images and results.measure == "accuracy" else None


def scored_on(results: Results) -> str:
    if not results.targets:
        return f"the source's test images ({results.source})"
    if len(results.targets) == 1:
        return f"the target domain ({results.targets[0]})"
    return f"the mean of {len(results.targets)} target domains"


def _gap(points: float) -> str | None:
    if points < 1e-9:
        return None
    return f"{points:.1f} points" if points >= 0.05 else "less than 0.1 points"


def _interval(results: Results, predictions: pa.Table, first: str, second: str) -> tuple[float, float] | None:
    domains = results.targets or results.sources
    return difference_interval(predictions, first, second, domains, results.ranked_by != "accuracy")


def _against_noise(interval: tuple[float, float]) -> str:
    return f"{'beyond' if interval[0] > 0 else 'within'} the noise"


def _noise(results: Results, predictions: pa.Table, first: str, second: str, explain: bool) -> str:
    interval = _interval(results, predictions, first, second)
    if interval is None:
        return "which could not be tested against the noise without both methods' predictions"
    low, high = interval
    repeated = max(results.methods[first].seeds, results.methods[second].seeds) > 1
    covers = ", paired over test images and seeds" if repeated else ", paired over test images, one seed"
    return (
        f"which is {_against_noise(interval)} "
        f"(95% interval {low:+.1f} to {high:+.1f}{covers if explain else ''})"
    )
