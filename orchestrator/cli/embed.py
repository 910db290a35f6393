"""`embed`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from orchestrator.cli.image_files import ImageFiles
from orchestrator.cli.row_writers import rows_to
from orchestrator.console.display import Display
from orchestrator.console.terminal import new_console
from orchestrator.storage.models import loaded
from widin.core.errors import InputError

if TYPE_CHECKING:
    from widin.model.folder import VectorKind


def embed(
    model: str,
    images: Sequence[Path],
    kind: "VectorKind",
    output: Path,
    precision: Literal["fp32", "bf16"] | None,
) -> None:
    if output.suffix.lower() != ".parquet":
        raise InputError(f"--output must name a .parquet file, not {output}.")
    files, done = ImageFiles(images), 0
    with Display(new_console(stderr=True)) as display, loaded(model, precision) as classifier:
        classifier.opened.embedder(kind)  # A kind that it lacks is refused before any image is read.
        files.check("Move them away, or name the others.", display)
        with rows_to(output) as rows, display.counting(f"Embedding {files.total:,} images") as advance:
            for batch in files.batches():
                rows.write({"path": [*map(str, batch)], "embedding": [*classifier.embed(batch, kind)]})
                advance(done := done + len(batch), files.total)
    click.echo(f"Wrote {files.total:,} {kind} vector(s) to {output}")
