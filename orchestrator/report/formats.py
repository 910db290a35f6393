"""A table as Markdown, LaTeX or CSV. In each, users' names stay text."""

import csv
import io
import re
from collections.abc import Callable

from orchestrator.report.spreadsheet import as_text
from orchestrator.report.tables import MISSING, PLUS_MINUS, Table

# Entities, where some renderers ignore a backslash.
_MARKDOWN = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    | {mark: f"&#{ord(mark)};" for mark in "|$~"}
    | {mark: f"\\{mark}" for mark in "\\`*_[]#"}
)
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # at the start of a row they would belong to the \\ before
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        MISSING: "--",
    }
)


def markdown_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(_MARKDOWN)
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escaped)  # or it would open a list


def latex_text(text: str) -> str:
    pieces = re.split("(?<=-)(?=-)", " ".join(text.split()))  # or two hyphens would become a dash
    return "{}".join(piece.translate(_LATEX) for piece in pieces)


def to_markdown(table: Table) -> str:
    table = table.spelled_out()
    header = [markdown_text(cell) for cell in table.header]
    rule = [":--", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *_cells(table, markdown_text, "**{}**"))]
    parts = [f"### {markdown_text(table.title)}", "\n".join(lines), *map(markdown_text, table.footnotes)]
    return "\n\n".join(parts) + "\n"


def to_latex(table: Table) -> str:
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_text(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(latex_text, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in _cells(table, latex_text, r"\textbf{{{}}}")),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par{{\footnotesize {latex_text(note)}\par}}" for note in table.footnotes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_csv(table: Table) -> str:
    """Means, deviations and the intervals' ends get a column each, so all are numbers. Footnotes are left out."""
    columns = [[table.header[0], *(row[0] for row in table.rows)]]
    for place, heading in enumerate(table.header[1:], start=1):
        cells = [row[place].partition(PLUS_MINUS) for row in table.rows]
        columns.append([heading, *("" if mean == MISSING else mean for mean, _, _ in cells)])
        if any(std for _, _, std in cells):
            columns.append([f"{heading} {table.spread}", *(std for _, _, std in cells)])
    for place in sorted({column for _, column in table.intervals}):
        ends = [table.intervals.get((row, place)) for row in range(len(table.rows))]
        for side, name in enumerate(("low", "high")):
            columns.append(
                [f"{table.header[place]} {name}", *(f"{pair[side]:.1f}" if pair else "" for pair in ends)]
            )
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in zip(*columns, strict=True))
    return text.getvalue()


FORMATS = {"md": to_markdown, "tex": to_latex, "csv": to_csv}


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if (i, j) in table.bold else "{}").format(escape(cell)) for j, cell in enumerate(row)]
        for i, row in enumerate(table.rows)
    ]
