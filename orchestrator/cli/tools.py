"""The small commands: `init`, `download` and `clean`."""

from itertools import groupby
from pathlib import Path

import click
from rich.filesize import decimal

from orchestrator.spec.bundled import bundled_spec
from orchestrator.storage import Place
from orchestrator.terminal import new_console, table
from widin.errors import InputError


def init(name: str) -> None:
    source = bundled_spec(name)
    copy = Path(source.name)
    if copy.exists():
        raise InputError(f"{copy} exists already. Move it away, or run this in another folder.")
    copy.write_bytes(source.read_bytes())
    click.echo(f"Wrote {copy}. Edit it, then: widin-orch check {copy}")


def download_set(name: str) -> None:
    from rich.progress import DownloadColumn, Progress, TaskID

    from widin.data.download import download, without_checksum

    console = new_console()
    tasks: dict[str, TaskID] = {}
    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=console) as bars:

        def advance(file: str, done: int, total: int) -> None:
            if file not in tasks:
                tasks[file] = bars.add_task(file)
            bars.update(tasks[file], completed=done, total=total or None)

        folder = download(name, progress=advance)
    for address in without_checksum(name):
        console.print(f"No checksum is known for {address}, so it was not verified.", soft_wrap=True)
    console.print(f"{name} is in {folder}", soft_wrap=True)


def clean(storage: str, delete: bool) -> None:
    from orchestrator.cleaning import free, stage_uses

    place, console = Place.parse(storage), new_console()
    if not (place / "stages").exists():
        raise InputError(f"{place} holds no stages. Give the storage with --storage.")
    if delete:
        console.print(f"Freed {decimal(free(place))}.")
    uses = stage_uses(place)
    rows = []
    for kind, grouped in groupby(uses, key=lambda use: use.key.partition("-")[0]):
        some = list(grouped)
        sizes = sum(use.size for use in some), sum(use.freeable for use in some)
        rows.append([kind, f"{len(some):,}", *map(decimal, sizes)])
    console.print(table(["stage", "outputs", "size", "unneeded"], rows, "By stage"))
    rows = []
    for name in sorted({name for use in uses for name in use.sweeps}):
        needed = [use for use in uses if name in use.sweeps]
        sizes = sum(use.size for use in needed), sum(use.size for use in needed if len(use.sweeps) == 1)
        rows.append([name, *map(decimal, sizes)])
    console.print(
        table(["sweep", "needs", "alone needs"], rows, "By sweep (an unfinished one keeps every stage)")
    )
    console.print(
        f"{decimal(sum(use.freeable for use in uses))} can be freed with --delete. "
        f"To free a sweep's stages, first delete its folder in {place / 'sweeps'}.",
        soft_wrap=True,
    )
