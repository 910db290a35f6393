"""`predict`. It needs neither Ray nor a text tower."""

import csv
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

import widin
from orchestrator.report.spreadsheet import as_text
from orchestrator.storage import Place
from widin.data import find_images
from widin.errors import InputError


def predict(model: str, images: Sequence[Path], output: Path | None) -> None:
    files = find_images(images)
    if not files:
        raise InputError(f"There is no image in {', '.join(map(str, images))}.")
    if output and output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    place = Place.parse(model)
    with tempfile.TemporaryDirectory(prefix="widin-model-") as scratch:
        if place.local is None:
            place.copy_to(Place.parse(scratch))
        predictions = widin.load(place.local or scratch).predict(files)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["path", "label", "score"])
    for file, (label, score) in zip(files, predictions, strict=True):
        writer.writerow([as_text(str(file)), as_text(label), f"{score:.6f}"])
    if output is None:
        click.echo(text.getvalue(), nl=False)
        return
    Place.parse(output).write(text.getvalue().encode(errors="surrogateescape"))
    click.echo(f"Wrote {len(files):,} prediction(s) to {output}")
