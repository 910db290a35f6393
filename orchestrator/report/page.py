"""The HTML report of one sweep, of several or of a study, and its tables as files."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from orchestrator.report.formats import FORMATS
from orchestrator.report.study_table import study_table
from orchestrator.report.tables import Table, comparison_tables
from orchestrator.report.verdicts import read_results
from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.studies import StudyFolder
from widin.core.errors import InputError


def write_report(sweep: SweepFolder) -> None:
    """Writes `report.html` and `tables/` from what the sweep has stored."""
    from orchestrator.report.sections import sweep_page

    results = read_results(sweep)
    (sweep / "report.html").write(sweep_page(sweep, results))
    _write_tables(comparison_tables(results), (sweep / "tables").parent)


def write_study_report(study: StudyFolder) -> None:
    from orchestrator.report.rendering import render

    results = study.results()
    table = study_table(results)
    page = render(
        "study.html", results=results, verdict=results.verdict, warnings=results.warnings, table=table
    )
    (study.place / "report.html").write(page)
    _write_tables([table], study.place)


def compare_sweeps(sweeps: Sequence[SweepFolder], output: Path) -> None:
    """Writes one HTML file that sets the sweeps side by side."""
    from orchestrator.report.comparison import comparison_page

    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file, such as {output / 'comparison.html'}.")
    Place.parse(output).write(comparison_page(sweeps))


def _write_tables(tables: list[Table], folder: Place) -> None:
    files: dict[str, str] = {}
    for number, table in enumerate(tables):
        words = "-".join(re.findall("[a-z0-9]+", table.title.lower()))[:60]
        stem = f"{number}-{words or 'table'}" if number else "comparison"
        files |= {f"tables/{stem}.{suffix}": render(table) for suffix, render in FORMATS.items()}
    in_parallel(lambda name: (folder / name).write(files[name]), files)
    for name in outdated_tables(folder, files):
        (folder / name).remove()


def outdated_tables(folder: Place, current: Collection[str]) -> list[str]:
    """Those of an earlier finish, by their paths in `folder`. Whatever else a user keeps among them stays."""
    names = (f"tables/{place.name}" for place in (folder / "tables").children())
    ours = r"tables/(comparison|\d+-[a-z0-9-]+)\.(md|tex|csv)"
    return [name for name in names if name not in current and re.fullmatch(ours, name)]
