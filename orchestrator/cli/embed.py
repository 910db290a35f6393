"""`embed`."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from orchestrator.cli.predict import check_images
from orchestrator.cli.row_writers import rows_to
from orchestrator.console.display import Display
from orchestrator.console.terminal import new_console
from orchestrator.storage.models import loaded
from widin.core.errors import InputError
from widin.data import find_images
from widin.data.files import on_skipped

if TYPE_CHECKING:
    from widin.model.folder import VectorKind

IMAGES_AT_ONCE = 256


def embed(
    model: str,
    images: Sequence[Path],
    kind: "VectorKind",
    output: Path,
    precision: Literal["fp32", "bf16"] | None,
) -> None:
    if output.suffix.lower() != ".parquet":
        raise InputError(f"--output must name a .parquet file, not {output}.")
    others: list[str] = []
    total, files, done = sum(1 for _ in find_images(images, others)), find_images(images), 0
    with Display(new_console(stderr=True)) as display, loaded(model, precision) as classifier:
        classifier.opened.embedder(kind)  # A kind that it lacks is refused before any image is read.
        unread = check_images(find_images(images), total, "Move them away, or name the others.", display)
        for note in (*on_skipped(others), *unread):
            display.say(f"Note: {note}")
        with rows_to(output) as rows, display.counting(f"Embedding {total:,} images") as advance:
            while batch := list(islice(files, IMAGES_AT_ONCE)):
                rows.write({"path": [*map(str, batch)], "embedding": [*classifier.embed(batch, kind)]})
                advance(done := done + len(batch), total)
    click.echo(f"Wrote {total:,} {kind} vector(s) to {output}")
