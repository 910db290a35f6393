"""A study's one table: methods by domain, with the average."""

import math

from orchestrator.report.tables import (
    MISSING,
    ORACLE_NOTE,
    Table,
    highest,
    over_seeds,
    row_label,
    titled,
)
from orchestrator.storage.results import Spread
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
    cells = [*map(results.cells_of, methods)]
    rows = [
        [
            row_label(row),
            *(
                FAILED if domain in failed else _with_standard_error(cell, row.seeds)
                for domain, cell in zip([*results.domains, None], own, strict=True)
            ),
        ]
        for row, own in zip(methods, cells, strict=True)
    ]
    rows += [
        [f"{name} (paper)", *(str(cells.get(column, MISSING)) for column in (*results.domains, "target"))]
        for name, cells in results.published.items()
    ]
    columns = enumerate(zip(*cells, strict=True), start=1)
    return Table(
        f"{titled(results.measure)} (%) by method and {_COLUMNS[results.protocol][0]}",
        [
            "Method (oracle selection)" if results.selection == "oracle" else "Method",
            *results.domains,
            "Average",
        ],
        rows,
        _footnotes(results),
        frozenset((down, across) for across, column in columns for down in highest(column)),
        baselines=frozenset(at for at, row in enumerate(methods) if row.baseline),
        spread="standard error",
    )


def _with_standard_error(cell: Spread | None, runs: int) -> str:
    """As DomainBed gives it: the population's deviation, over the root of the number of runs."""
    return over_seeds(cell and Spread(mean=cell.mean, std=cell.std * math.sqrt(runs - 1) / runs), runs)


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
