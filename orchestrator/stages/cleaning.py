"""The space that stages take, and which of them no kept sweep needs."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.stages.store import MANIFEST, Manifest, StageStore
from orchestrator.storage.lease import holder
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from widin.core.errors import InputError


@dataclass(frozen=True)
class StageUse:
    key: str
    size: int
    sweeps: list[str]
    """Those that need it."""
    abandoned: dict[str, int]
    """The sizes of files that killed attempts left beside a finished output."""

    @property
    def freeable(self) -> int:
        return sum(self.abandoned.values()) if self.sweeps else self.size


def stage_uses(storage: Place) -> list[StageUse]:
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for path, info in (storage / "stages").files().items():
        key, _, name = path.partition("/")
        files[key][name] = info.size
    needs = {sweep.place.name: _needed_by(sweep) for sweep in SweepFolder.all_in(storage)}
    uses = []
    for key, sizes in sorted(files.items()):
        manifest = Manifest.read(StageStore(storage).folder(key) / MANIFEST)
        kept = (MANIFEST, f"{manifest.attempt}/") if manifest else ("",)
        abandoned = {name: size for name, size in sizes.items() if not name.startswith(kept)}
        sweeps = [name for name, needed in needs.items() if needed is None or key in needed]
        uses.append(StageUse(key, sum(sizes.values()), sweeps, abandoned))
    return uses


def _needed_by(sweep: SweepFolder) -> set[str] | None:
    """None where it is not known: a sweep that stopped early may need any stage to resume."""
    record, trials = sweep.record(), sweep.trials()
    if not trials and not (sweep / "sweep.json").exists():
        return set()
    files = [file for file in (sweep / "trials").children() if not file.name.startswith(".")]  # less drafts
    if record is None or record.state != "complete" or len(trials) < len(files):
        return None
    return {*record.stages, *(key for trial in trials for key in trial.stages)}


def free(storage: Place) -> int:
    """Removes what no sweep needs, and gives the bytes freed."""
    uses = stage_uses(storage)
    for use in uses:
        if not use.freeable:
            continue
        # Asked each time, since a sweep that starts now may pick up any stage.
        for sweep in SweepFolder.all_in(storage):
            if driver := holder(sweep / "lease.json"):
                raise InputError(
                    f"The sweep '{sweep.place.name}' is running ({driver}). Clean when it has ended."
                )
        folder = StageStore(storage).folder(use.key)
        for place in [folder / name for name in use.abandoned] if use.sweeps else [folder / MANIFEST, folder]:
            place.remove()
    return sum(use.freeable for use in uses)
