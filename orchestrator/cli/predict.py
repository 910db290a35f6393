"""`predict`. It needs neither Ray nor a text tower."""

import csv
import io
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import widin
from orchestrator.report.spreadsheet import as_text
from orchestrator.storage.place import Place
from widin.core.errors import InputError
from widin.data import find_images, open_image

FAULTS_SHOWN = 1000


def predict(model: str, images: Sequence[Path], output: Path | None) -> None:
    files = find_images(images)
    if not files:
        raise InputError(f"There is no image in {', '.join(map(str, images))}.")
    if output and output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    with ThreadPoolExecutor() as pool:
        if faults := list(filter(None, pool.map(_fault, files))):
            raise InputError(
                "\n  ".join([f"{len(faults):,} image(s) cannot be read:", *faults[:FAULTS_SHOWN]])
            )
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
    content = text.getvalue().encode(errors="surrogateescape")  # A file's name need not be UTF-8.
    if output is None:
        click.echo(content, nl=False)
        return
    Place.parse(output).write(content)
    click.echo(f"Wrote {len(files):,} prediction(s) to {output}")


def _fault(file: Path) -> str | None:
    try:
        open_image(file)
    except InputError as error:
        return str(error)
    return None
