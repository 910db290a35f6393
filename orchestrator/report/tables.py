"""The comparison as rows of strings: the one source of every format and of the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.storage.results import (
    MEAN_PRECISION,
    Budget,
    LeaderboardRow,
    MethodResult,
    PricedModel,
    Results,
    Spread,
)
from widin.core.intervals import accuracy_interval, images_worth

MISSING = "\N{EN DASH}"
PLUS_MINUS = " ± "
TOLD = "told the target"
ORACLE_NOTE = "Oracle selection: the target domains guided the choice, so their figures are optimistic."
INTERVAL_NOTE = "In brackets is the 95% interval of each accuracy: how far other test images could move it."
_ALIGNED_NOTE = (
    "'aligned' gives each image the class whose prompt is nearest, as zero-shot does, after the image "
    "embeddings were trained to match the text tower on the source's training images."
)


@dataclass(frozen=True)
class Table:
    """The first column names the row. Every cell is plain text, which each format escapes."""

    title: str
    header: list[str]
    rows: list[list[str]]
    footnotes: list[str] = field(default_factory=list)
    bold: frozenset[tuple[int, int]] = frozenset()
    """(row, column) of our highest accuracy in each column."""
    intervals: Mapping[tuple[int, int], tuple[float, float]] = field(default_factory=dict)
    """By (row, column)."""
    baselines: frozenset[int] = frozenset()
    spread: str = "std"
    """What follows a ±, as a CSV file names its column."""

    def interval(self, row: int, column: int) -> str:
        ends = self.intervals.get((row, column))
        return f"({ends[0]:.1f} to {ends[1]:.1f})" if ends else ""

    def spelled_out(self, between: str = " ") -> "Table":
        """For plain text: with the baselines and the intervals in the cells."""
        rows = [
            [
                name + " (baseline)" * (i in self.baselines),
                *(f"{cell}{between}{self.interval(i, j)}".rstrip() for j, cell in enumerate(cells, start=1)),
            ]
            for i, (name, *cells) in enumerate(self.rows)
        ]
        notes = [*self.footnotes, *[INTERVAL_NOTE] * bool(self.intervals)]
        return replace(self, rows=rows, footnotes=notes, intervals={}, baselines=frozenset())


@dataclass(frozen=True)
class _Column:
    heading: str
    ours: Mapping[str, Spread]
    published_as: tuple[str, ...]
    images: float | None = None
    """How many test images the figures are worth."""


def comparison_tables(results: Results) -> list[Table]:
    """Methods by domains, then one table for each kind of detail."""
    main = _domain_columns(results)
    details: dict[str, dict[str, dict[str, Spread]]] = {}
    for key, row in results.methods.items():
        for title, cells in row.details.items():
            for name, spread in cells.items():
                details.setdefault(title, {}).setdefault(name, {})[key] = spread
    # A published figure that we have no column for is still shown.
    shown = {name for column in main for name in column.published_as}.union(*details.values())
    if others := [name for row in results.published.values() for name in row if name not in shown]:
        details["Other published figures"] = {name: {} for name in others}
    tables = [_table(results, f"{titled(results.measure)} (%) by method and domain", main, is_main=True)]
    for title, columns in details.items():
        tables.append(
            _table(results, title, [_Column(name, ours, (name,)) for name, ours in columns.items()])
        )
    if results.leaderboard:
        tables.append(_leaderboard(results))
    return [*tables, _budget(results.budget)] if results.budget else tables


def _budget(budget: Budget) -> Table:
    within, without = budget.within, budget.without
    rows = [
        [f"{name} ({', '.join(model.encoders)})", figure(model.objective, digits=2), *_costs(model)]
        for name, model in (("Saved", within), ("Without the budget", without))
    ]
    note = f"The budget is {budget.limits}. "
    if within == without:
        note += "The best model keeps to it, so it cost nothing."
    elif within.objective is not None and without.objective is not None:
        note += (
            f"It changed the validation score by {within.objective - without.objective:+.2f}. "
            "The change on other domains may be larger."
        )
    return Table(
        "What the budget cost", ["Model", "Validation score", "Size (MB)", "Images a second"], rows, [note]
    )


def _leaderboard(results: Results) -> Table:
    rows = [
        [
            f"{row.name} ({row.encoder})" if row.encoder else row.name,
            figure(row.objective, digits=2),
            f"{row.weight:.2f}" if row.weight else "dropped",
            *_costs(row),
        ]
        for row in results.leaderboard
    ]
    note = (
        "Each encoder has its best heads. The validation score is the search's objective. "
        "Speed is that of one worker of this sweep, on a small sample."
    )
    return Table(
        "Encoders", ["Encoder", "Validation score", "Weight", "Size (MB)", "Images a second"], rows, [note]
    )


def _costs(model: PricedModel | LeaderboardRow) -> list[str]:
    return [f"{model.megabytes:,.0f}", f"{model.images_a_second:,.1f}"]


def titled(measure: str) -> str:
    return measure[0].upper() + measure[1:]


def row_label(row: MethodResult) -> str:
    return f"{row.label} ({TOLD})" if row.told_target else row.label


def figure(mean: float | None, std: float | None = None, digits: int = 1) -> str:
    if mean is None:
        return MISSING
    return f"{mean:.{digits}f}" + ("" if std is None else f"{PLUS_MINUS}{std:.{digits}f}")


def over_seeds(cell: Spread | None, seeds: int, digits: int = 1) -> str:
    return figure(cell.mean, cell.std if seeds > 1 else None, digits) if cell else MISSING


def highest(column: Sequence[Spread | None]) -> list[int]:
    """The rows that show the highest figure, where several have one."""
    shown = {at: round(cell.mean, 1) for at, cell in enumerate(column) if cell}
    return [at for at, mean in shown.items() if mean == max(shown.values()) and len(shown) > 1]


def images_behind(results: Results, role: str, balanced: bool = False) -> float | None:
    """How many test images a `source` or `target` accuracy is worth."""
    if balanced:
        return results.balanced_images.get(role)
    sizes = [
        _tested(results, domain) for domain in (results.sources if role == "source" else results.targets)
    ]
    return images_worth(sizes) if sizes and all(sizes) else None


def domain_label(results: Results, domain: str) -> str:
    return f"{domain} (source)" if domain in results.sources and domain.lower() != "source" else domain


def _tested(results: Results, domain: str) -> int:
    return results.counts.get(domain, {}).get("test", 0)


def _domain_columns(results: Results) -> list[_Column]:
    rows = results.methods.items()
    source, target = (
        {key: cell for key, row in rows if (cell := row.on(role))} for role in ("source", "target")
    )
    heading = "Source mean" if len(results.sources) > 1 else domain_label(results, results.source)
    heading += _copies(results, *results.sources)
    columns = [
        _Column(heading, source, ("source", results.source), images_behind(results, "source")),
        *_balanced_column(results, "source"),
    ]
    for domain in results.targets:
        ours = {key: row.domains[domain] for key, row in rows if domain in row.domains}
        published_as = (domain, "target") if len(results.targets) == 1 else (domain,)
        columns.append(
            _Column(domain + _copies(results, domain), ours, published_as, _tested(results, domain))
        )
    if len(results.targets) > 1:
        columns.append(_Column("Target mean", target, ("target",), images_behind(results, "target")))
    return columns + _balanced_column(results, "target")


def _copies(results: Results, *domains: str) -> str:
    if copies := sum(results.exact_copies.get(domain, 0) for domain in domains):
        return f", {copies:,} of {sum(_tested(results, domain) for domain in domains):,} seen in training"
    return ""


def _balanced_column(results: Results, role: str) -> list[_Column]:
    ours = {key: row.balanced[role] for key, row in results.methods.items() if role in row.balanced}
    if not ours:
        return []
    heading = f"Balanced, {role} (largest class: {results.majority_share[role]:.1f}%)"
    return [_Column(heading, ours, (), images_behind(results, role, balanced=True))]


def _table(results: Results, title: str, columns: list[_Column], is_main: bool = False) -> Table:
    quoted = [
        {key: row[name] for key, row in results.published.items() for name in c.published_as if name in row}
        for c in columns
    ]
    filled = {key for cells in (*quoted, *(column.ours for column in columns)) for key in cells}
    keys = [key for key in results.methods if is_main or key in filled]
    keys += [key for key in results.published if key in filled and key not in results.methods]

    oracle = results.selection == "oracle"
    header = ["Method (oracle selection)" if oracle else "Method"]
    rows = [[row_label(results.methods[key]) if key in results.methods else f"{key} (paper)"] for key in keys]
    bold: set[tuple[int, int]] = set()
    intervals: dict[tuple[int, int], tuple[float, float]] = {}
    for column, paper in zip(columns, quoted, strict=True):
        means = [spread.mean for spread in column.ours.values()]
        # Similarities and shares need more digits than percentages do.
        digits = 3 if not is_main and any(means) and max(map(abs, means)) <= 1 else 1
        cells = [column.ours.get(key) for key in keys]
        bold |= {(place, len(header)) for place in highest(cells) if is_main}
        if column.images and results.measure == "accuracy":
            intervals |= {
                (keys.index(key), len(header)): accuracy_interval(cell.mean, column.images)
                for key, cell in column.ours.items()
            }
        if column.ours:
            header.append(column.heading)
            for key, cell, row in zip(keys, cells, rows, strict=True):
                row.append(over_seeds(cell, results.methods[key].seeds, digits) if cell else MISSING)
        if paper:
            header.append(f"{column.heading} (paper)")
            for key, row in zip(keys, rows, strict=True):
                row.append(str(paper.get(key, MISSING)))
    ours = [results.methods[key] for key in keys if any(key in column.ours for column in columns)]
    baselines = frozenset(
        at for at, key in enumerate(keys) if key in results.methods and results.methods[key].baseline
    )
    return Table(
        title, header, rows, _footnotes(results, ours, any(quoted)), frozenset(bold), intervals, baselines
    )


def _footnotes(results: Results, rows: list[MethodResult], quotes: bool) -> list[str]:
    notes = [ORACLE_NOTE] if results.selection == "oracle" else []
    if rows:
        notes += [f"Selection ({results.selection}): {results.selection_note}", _error_bars(rows)]
    if any(row.balanced for row in rows):
        notes.append(
            "In balanced accuracy every class counts the same. "
            "Always answering the largest class would score its share in plain accuracy."
        )
    if any(row.label.removeprefix("best (").startswith("aligned") for row in rows):
        notes.append(_ALIGNED_NOTE)
    if results.measure == MEAN_PRECISION:
        notes.append(
            "Images may have several classes. A class's average precision is 100 when every image that has it scores "
            "higher than every image that has not, and by chance it is the share of images that have it."
        )
    if any(row.told_target for row in rows):
        notes.append(f"Rows marked '{TOLD}' were given the names of the target domains.")
    notes += [
        f"{row.label}: test images with no usable box, classified whole: {row.uncropped_images:,}."
        for row in rows
        if row.uncropped_images
    ]
    if quotes:
        where = f" Source: {results.published_in.rstrip('.')}." if results.published_in else ""
        notes.append(f"Figures marked '(paper)' are the paper's and were not measured here.{where}")
    return notes


def _error_bars(rows: list[MethodResult]) -> str:
    counts = sorted({row.seeds for row in rows if row.seeds > 1})
    if not counts:
        return "Each figure is from a single training run."
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    single = " A figure without ± is from a single run." if any(row.seeds == 1 for row in rows) else ""
    return (
        f"Mean ± standard deviation over {seeds} training seeds. "
        f"It does not cover the choice of test images, the split or the search.{single}"
    )
