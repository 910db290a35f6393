"""`predict`. Rows go out as they are ready, and all else goes to standard error."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from orchestrator.cli.row_writers import Rows, check_output, rows_to
from orchestrator.console.display import Display
from orchestrator.console.terminal import new_console
from orchestrator.storage.models import loaded
from widin.core.errors import InputError
from widin.data import find_images
from widin.data.images import UnreadableImageError, checked

if TYPE_CHECKING:
    from widin.model.calibration import Cuts
    from widin.model.classifier import Classifier

FAULTS_SHOWN, CHECKED_AT_ONCE = 1000, 256


@dataclass
class _Tally:
    answered: int = 0
    sure: int = 0
    skipped: int = 0


def predict(
    model: str,
    images: Sequence[Path],
    output: Path | None,
    top: int,
    sure: bool,
    min_score: float | None,
    max_distance: float | None,
    skip_unreadable: bool,
    precision: Literal["fp32", "bf16"] | None,
) -> None:
    check_output(output)
    total = sum(1 for _ in find_images(images))
    sure = sure or min_score is not None or max_distance is not None
    # A live bar would be torn by rows on the same terminal.
    console = new_console(stderr=True, plain=output is None and new_console().is_terminal)
    with Display(console) as display, loaded(model, precision) as classifier:
        cuts = classifier.cuts(min_score, max_distance) if sure or classifier.opened.calibration else None
        if not skip_unreadable:
            _refuse_unreadable(find_images(images), total, display)
        with rows_to(output) as rows:
            tally = _write(classifier, find_images(images), total, top, cuts, sure, rows, display)
        if output:
            click.echo(f"Wrote {tally.answered:,} prediction(s) to {output}")
        if tally.skipped:
            display.warn(f"{tally.skipped:,} unreadable image(s) were skipped, and have no row.")
        if rows.altered:
            display.say(
                f"Note: {rows.altered[0]} is written as {rows.altered[1]}, so that a spreadsheet does not run it "
                "as a formula. For exact labels and paths, give --output a .jsonl or .parquet file."
            )
        if cuts:
            display.say(
                f"Sure of {tally.sure:,} of {tally.answered:,} images ({tally.sure / tally.answered:.0%}), "
                f"with --min-score {cuts.min_score:.2f} and --max-distance {cuts.max_distance:.1f}. "
                "A low share means that they are unlike the training images."
            )


def _write(
    classifier: "Classifier",
    files: Iterator[Path],
    total: int,
    top: int,
    cuts: "Cuts | None",
    sure_column: bool,
    rows: Rows,
    display: Display,
) -> _Tally:
    tally = _Tally()
    with display.counting(f"Classifying {total:,} images") as advance:
        for given in classifier.batches(files):
            answers = classifier.answer(given)
            for _, fault in sorted(given.faults.items()):
                display.say(f"Skipped: {fault}", "yellow")
            if kept := [at for at, number in enumerate(given.numbers) if number not in given.faults]:
                answers = answers.take(kept)
                paths = [str(given.images[at]) for at in kept]
                rows.write(answers.table(paths, top, cuts if sure_column else None))
                tally.sure += int(answers.sure(cuts).sum()) if cuts else 0
            tally.answered, tally.skipped = tally.answered + len(kept), tally.skipped + len(given.faults)
            advance(tally.answered + tally.skipped, total)
    if not tally.answered:
        raise InputError(f"None of the {total:,} image(s) can be read.")
    return tally


def _refuse_unreadable(files: Iterator[Path], total: int, display: Display) -> None:
    """Before any is classified, so that a bad file cannot end the run after hours."""
    shown: list[str] = []
    done = count = 0
    with ThreadPoolExecutor() as pool, display.counting(f"Checking {total:,} images") as advance:
        while some := list(islice(files, CHECKED_AT_ONCE)):
            faults = list(filter(None, pool.map(_fault, some)))
            shown, done, count = [*shown, *faults][:FAULTS_SHOWN], done + len(some), count + len(faults)
            advance(done, total)
    if count:
        listed = "".join(f"\n  {fault}" for fault in shown)
        raise InputError(
            f"{count:,} image(s) cannot be read:{listed}\nTo classify the others, add --skip-unreadable."
        )


def _fault(file: Path) -> str | None:
    try:
        checked(file)
    except UnreadableImageError as error:
        return str(error)
    return None
