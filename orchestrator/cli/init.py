"""`init`."""

from pathlib import Path

import click

from orchestrator.spec.bundled import bundled_spec
from widin.core.errors import InputError


def init(name: str) -> None:
    source = bundled_spec(name)
    copy = Path(source.name)
    if copy.exists():
        raise InputError(f"{copy} exists already. Move it away, or run this in another folder.")
    copy.write_bytes(source.read_bytes())
    click.echo(f"Wrote {copy}. Edit it, then: widin-orch check {copy}")
