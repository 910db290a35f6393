"""`clean`."""

from itertools import groupby

from rich.filesize import decimal

from orchestrator.console.terminal import new_console, table
from orchestrator.stages.cleaning import free, stage_uses
from orchestrator.storage.place import Place
from widin.core.errors import InputError


def clean(storage: str, delete: bool) -> None:
    place, console = Place.parse(storage), new_console()
    if not (place / "stages").exists():
        raise InputError(f"{place} holds no stages. Give the storage with --storage.")
    if delete:
        console.print(f"Freed {decimal(free(place))}.")
    uses = stage_uses(place)
    rows = []
    for kind, grouped in groupby(uses, key=lambda use: use.id.partition("-")[0]):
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
