"""The space that stages take, and which of them no kept sweep needs."""

import re
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.stages import listings
from orchestrator.stages.store import MANIFEST, Manifest, StageStore
from orchestrator.storage.lease import holder
from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.records import SweepFolder
from widin.core.errors import InputError

STAGE_ID = re.compile(r"\w+-[0-9a-f]{24}")
"""Whatever else lies among the stages is not ours to remove."""


@dataclass(frozen=True)
class StageUse:
    id: str
    size: int
    sweeps: list[str]
    """Those that need it."""
    abandoned: dict[str, int]
    """The sizes of files that killed attempts left beside a finished output."""
    listings: list[Place]
    """They count towards the size, and go when the stage does."""

    @property
    def freeable(self) -> int:
        return sum(self.abandoned.values()) if self.sweeps else self.size


def stage_uses(storage: Place) -> list[StageUse]:
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for path, info in (storage / "stages").files().items():
        stage_id, _, name = path.partition("/")
        if name and STAGE_ID.fullmatch(stage_id):
            files[stage_id][name] = info.size
    listed: dict[str, dict[Place, int]] = defaultdict(dict)
    for path, info in (storage / listings.LISTINGS).files().items():
        if match := listings.NAME.fullmatch(info.base_name):
            listed[match["id"]][storage / listings.LISTINGS / path] = info.size
    needs = {sweep.place.name: _needed_by(sweep) for sweep in SweepFolder.all_in(storage)}

    def use_of(stage_id: str) -> StageUse:
        sizes, its_listings = files.get(stage_id, {}), listed.get(stage_id, {})
        manifest = Manifest.read(StageStore(storage).folder(stage_id) / MANIFEST)
        kept = (MANIFEST, f"{manifest.attempt}/") if manifest else ("",)
        abandoned = {name: size for name, size in sizes.items() if not name.startswith(kept)}
        sweeps = [name for name, needed in needs.items() if needed is None or stage_id in needed]
        return StageUse(
            stage_id, sum([*sizes.values(), *its_listings.values()]), sweeps, abandoned, [*its_listings]
        )

    return in_parallel(use_of, sorted({*files, *listed}))


def _needed_by(sweep: SweepFolder) -> set[str] | None:
    """None where it is not known: a sweep that stopped early may need any stage to resume."""
    record, trials = sweep.record(), sweep.trials()
    if not trials and not (sweep / "sweep.json").exists():
        return set()
    files = [file for file in (sweep / "trials").children() if not file.name.startswith(".")]  # less drafts
    if record is None or record.state != "complete" or len(trials) < len(files):
        return None
    return {*record.stages, *(stage_id for trial in trials for stage_id in trial.stages)}


def free(storage: Place) -> int:
    """Removes what no sweep needs, and gives the bytes freed."""
    _refuse_while_in_use(storage)
    uses = stage_uses(storage)
    for use in uses:
        if not use.freeable:
            continue
        _refuse_while_in_use(storage)  # A sweep that starts now may pick up any stage.
        folder = StageStore(storage).folder(use.id)
        whole = [folder / MANIFEST, folder, *use.listings]
        for place in [folder / name for name in use.abandoned] if use.sweeps else whole:
            place.remove()
    return sum(use.freeable for use in uses)


def _refuse_while_in_use(storage: Place) -> None:
    for kind, folder in (("sweep", "sweeps"), ("study", "studies")):
        for place in (storage / folder).folders():
            if driver := holder(place / "lease.json"):
                raise InputError(f"The {kind} '{place.name}' is running ({driver}). Clean when it has ended.")
