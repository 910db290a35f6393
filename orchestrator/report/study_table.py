"""A study's one table: methods by domain, with the average."""

import math

from orchestrator.report.tables import MISSING, ORACLE_NOTE, Table, figure, row_label, titled
from orchestrator.storage.results import MethodResult
from orchestrator.storage.studies import StudyResults

FAILED = "failed"
_COLUMNS = {
    "leave-one-out": (
        "held-out domain",
        "Each column is a domain that was tested on, after training on all the others.",
    ),
    "each-source": (
        "source domain",
        "Each column is the one domain that was trained on. It gives the mean over all the others.",
    ),
}


def study_table(results: StudyResults) -> Table:
    failed, methods = {fold.domain for fold in results.failed}, list(results.methods.values())
    means = [[*(_mean(row, domain) for domain in results.domains), row.target] for row in methods]
    stds = [[*(_std(row, domain) for domain in results.domains), row.target_std] for row in methods]
    rows = [
        [
            row_label(row),
            *(
                FAILED if domain in failed else figure(mean, _standard_error(std, row.seeds))
                for domain, mean, std in zip([*results.domains, None], its_means, its_stds, strict=True)
            ),
        ]
        for row, its_means, its_stds in zip(methods, means, stds, strict=True)
    ]
    rows += [
        [f"{name} (paper)", *(str(cells.get(column, MISSING)) for column in (*results.domains, "target"))]
        for name, cells in results.published.items()
    ]
    bold = {
        (down, across)
        for across, column in enumerate(zip(*means, strict=True), start=1)
        for down, mean in enumerate(column)
        if len(column) > 1
        and mean is not None
        and round(mean, 1) == round(max(one or 0 for one in column), 1)
    }
    return Table(
        f"{titled(results.measure)} (%) by method and {_COLUMNS[results.protocol][0]}",
        [
            "Method (oracle selection)" if results.selection == "oracle" else "Method",
            *results.domains,
            "Average",
        ],
        rows,
        _footnotes(results),
        frozenset(bold),
        baselines=frozenset(at for at, row in enumerate(methods) if row.baseline),
        spread="standard error",
    )


def _mean(row: MethodResult, domain: str) -> float | None:
    return row.domains[domain].mean if domain in row.domains else None


def _std(row: MethodResult, domain: str) -> float | None:
    return row.domains[domain].std if domain in row.domains else None


def _standard_error(std: float | None, runs: int) -> float | None:
    """As DomainBed gives it: the population's deviation, over the root of the number of runs."""
    return None if std is None or runs < 2 else std * math.sqrt(runs - 1) / runs


def _footnotes(results: StudyResults) -> list[str]:
    notes = [ORACLE_NOTE] if results.selection == "oracle" else []
    notes += [
        _COLUMNS[results.protocol][1],
        f"Selection ({results.selection}): {results.selection_note}",
        _spread(results),
    ]
    if balanced := [
        f"{row.label} {row.balanced['target'].mean:.1f}" for row in results.methods.values() if row.balanced
    ]:
        notes.append(
            f"The classes are imbalanced. With every class counting the same, the averages are: {'; '.join(balanced)}."
        )
    if results.failed:
        notes.append("A domain whose fold failed has no figure, so no row has an average.")
    if results.published:
        notes.append(
            f"Rows marked '(paper)' were not measured here. Source: {(results.published_in or '').rstrip('.')}."
        )
    return notes


def _spread(results: StudyResults) -> str:
    runs = min(row.seeds for row in results.methods.values())
    if results.repeats > 1:
        split = "another split of the sources" if results.splits_moved else "the data's own fixed splits"
        return (
            f"Mean ± standard error over {runs} runs. They come from {results.repeats} repeats, each with "
            f"{split}, its own search and other seeds. The test images are the same in all, "
            "so a method that reads no source image has no spread."
        )
    more = "To cover the split and the search, set study.repeats."
    if runs == 1:
        return f"Each figure is from a single training run. {more}"
    return (
        f"Mean ± standard error over {runs} training seeds, on one split and after one search, so a method "
        f"that draws nothing at random has no spread. {more}"
    )
