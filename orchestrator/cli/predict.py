"""`predict`. Rows go out as they are ready, and all else goes to standard error."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from orchestrator.cli.image_files import ImageFiles
from orchestrator.cli.journal import Journal
from orchestrator.cli.row_writers import Rows, check_output, rows_to
from orchestrator.console.display import Display
from orchestrator.console.terminal import new_console
from orchestrator.storage.models import loaded
from widin.core.errors import InputError
from widin.core.hashing import digest_of
from widin.data.build import FAULTS_SHOWN

if TYPE_CHECKING:
    from widin.model.calibration import Cuts
    from widin.model.classifier import Classifier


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
    files = ImageFiles(images)
    sure = sure or min_score is not None or max_distance is not None
    # A live bar would be torn by rows on the same terminal.
    console = new_console(stderr=True, plain=output is None and new_console().is_terminal)
    with Display(console) as display, loaded(model, precision) as classifier:
        cuts = classifier.cuts(min_score, max_distance) if sure or classifier.opened.calibration else None
        if note := classifier.opened.precision_note:
            display.say(f"Note: {note}")
        options = top, sure, cuts and cuts.model_dump(), skip_unreadable
        journal = Journal(output, digest_of(classifier.opened.fingerprint, options))
        journal.resume(files.batches())
        if done := journal.total("answered", "skipped"):
            display.say(f"Going on after the {done:,} images that an earlier run classified.")
        advice = None if skip_unreadable else "To classify the others, add --skip-unreadable."
        files.check(advice, display, start=done)
        with rows_to(output, kept=journal.total("size")) as rows:
            _write(classifier, files, top, cuts, sure, rows, journal, display)
        journal.remove()
        answered, sure_of, skipped = map(journal.total, ("answered", "sure", "skipped"))
        if output:
            click.echo(f"Wrote {answered:,} prediction(s) to {output}")
        if skipped:
            display.warn(f"{skipped:,} unreadable image(s) were skipped, and have no row.")
        if rows.altered:
            display.say(
                f"Note: {rows.altered[0]} is written as {rows.altered[1]}, so that a spreadsheet does not run it "
                "as a formula. For exact labels and paths, give --output a .jsonl or .parquet file."
            )
        if cuts:
            display.say(
                f"Sure of {sure_of:,} of {answered:,} images ({sure_of / answered:.0%}), "
                f"with --min-score {cuts.min_score:.2f} and --max-distance {cuts.max_distance:.1f}. "
                "A low share means that they are unlike the training images."
            )


def _write(
    classifier: "Classifier",
    files: ImageFiles,
    top: int,
    cuts: "Cuts | None",
    sure_column: bool,
    rows: Rows,
    journal: Journal,
    display: Display,
) -> None:
    done, total = journal.total("answered", "skipped"), files.total
    with display.counting(f"Classifying {total:,} images") as advance:
        for batch in files.batches(start=done):
            key, (given,) = journal.key_of(batch), classifier.batches(batch)
            answers, written, sure = classifier.answer(given), b"", 0
            for _, fault in sorted(given.faults.items())[: max(0, FAULTS_SHOWN - journal.total("skipped"))]:
                display.say(f"Skipped: {fault}", "yellow")
            if kept := [at for at, number in enumerate(given.numbers) if number not in given.faults]:
                answers = answers.take(kept)
                paths = [str(batch[at]) for at in kept]
                written = rows.write(answers.table(paths, top, cuts if sure_column else None))
                sure = int(answers.sure(cuts).sum()) if cuts else 0
            journal.add(key, written, len(kept), sure, len(given.faults))
            advance(done := done + len(batch), total)
    if not journal.total("answered"):
        raise InputError(f"None of the {total:,} image(s) can be read.")
