"""`export`."""

from importlib.util import find_spec
from pathlib import Path

import click

from orchestrator.storage.models import loaded
from widin.core.errors import InputError


def export(model: str, folder: Path, int8: bool) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("Export needs the extra `onnx`. In the project's folder, run: pip install '.[onnx]'")
    from widin.model.export.graph import export_onnx

    with loaded(model, "fp32", "cpu") as classifier:
        difference = export_onnx(classifier, folder, int8)
    megabytes = sum(file.stat().st_size for file in folder.glob("model.onnx*")) / 1e6
    click.echo(
        f"Wrote {folder} ({megabytes:,.0f} MB). "
        f"On trial pictures, its probabilities were within {difference:.1e} of the model's."
    )
    if classifier.opened.precision_note and not int8:
        click.echo("It computes in fp32. To compare it with this model, give `predict` --precision fp32.")
    click.echo(f"Install its requirements.txt, and try it: python {folder / 'example.py'} IMAGE")
