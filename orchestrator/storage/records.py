"""What a sweep stores about itself and its trials. Everything else is derived from these."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from orchestrator.storage.place import Place, in_parallel
from orchestrator.storage.replacing import complete_switch_if_writable
from widin.core.errors import InputError

Scalar = bool | int | float | str | None
Curves = dict[str, list[tuple[int, float]]]
SweepState = Literal["running", "complete", "failed", "interrupted"]
log = logging.getLogger(__name__)


class Stored(BaseModel):
    """A JSON file that carries its format's version."""

    format: int = 1

    def write(self, place: Place, *, replace: bool = True) -> None:
        place.write(self.model_dump_json(indent=1), replace=replace)

    @classmethod
    def read(cls, place: Place) -> Self | None:
        """None where the file is missing or damaged: the caller makes it again."""
        try:
            content = json.loads(place.read())
            if content["format"] <= cls.model_fields["format"].default:
                return cls.model_validate(content)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            log.warning("%s is damaged", place)
            return None
        raise InputError(f"{place} has format {content['format']}, which needs a newer widin-orch.")


class TrialRecord(Stored):
    number: int
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    params: dict[str, Scalar] = {}
    """The searched keys that apply to this trial, by dotted path."""
    objective: float | None = None
    """Higher is better. A pruned trial has its last."""
    loss: float | None = None
    """Cross-entropy on the images that gave the objective. It breaks ties."""
    metrics: dict[str, float] = {}
    rungs: dict[int, float] = {}
    """The objective at each projector epoch where the trial could be pruned."""
    curves: Curves = {}
    """(epoch, value) by `stage/name`."""
    stages: list[str] = []
    error: str | None = None
    started: float
    """Seconds since 1970."""
    ended: float | None = None

    @property
    def finished(self) -> bool:
        return self.state != "running"

    def failed(self, error: str) -> Self:
        return self.model_copy(update={"state": "failed", "objective": None, "loss": None, "error": error})


class HeadStart(Stored):
    """`head-start.json`: what a search takes from earlier sweeps, as they were when it began."""

    firsts: list[dict[str, Scalar]] = []
    """The points to try first."""
    trials: list[TrialRecord] = []
    """Earlier results, as points of this search's space. They guide the sampler, and cannot win."""
    notes: list[str] = []


class SweepRecord(Stored):
    id: str
    """Random. It tells apart sweeps that share a name in different storages."""
    replaces: list[str] = []
    """The ids of earlier sweeps of this name, which finished no trial."""
    name: str
    state: SweepState = "running"
    error: str | None = None
    selection: str
    trials: int
    """How many trials were last asked for."""
    settings: dict[str, Any]
    """Every setting by dotted path, defaults included."""
    given: dict[str, str] | None = None
    """A digest of each value that the user wrote, by dotted key. Formats 1 to 3 lack it."""
    data: dict[str, str]
    """Each domain's fingerprint."""
    encoders: dict[str, str]
    """The fingerprint of each encoder, by the spec key that names it."""
    precision: Literal["fp32", "bf16"] | None = None
    """What `encoders.precision: auto` meant on the cluster where the sweep began."""
    int8: list[str] = []
    """The fingerprints of the image towers for which `fast` meant int8 there."""
    versions: dict[str, str]
    revisions: dict[str, str] = {}
    """The commit of each model on the hub."""
    stages: list[str] = []
    """The stages used outside the trials."""
    started: float
    ended: float | None = None


@dataclass(frozen=True)
class SweepFolder:
    """`<storage>/sweeps/<name>`."""

    place: Place

    @classmethod
    def open(cls, location: str) -> "SweepFolder":
        folder = cls(Place.parse(location))
        if folder.record() is None:
            raise InputError(f"{folder.place} holds no sweep. Give a folder like runs/sweeps/NAME.")
        complete_switch_if_writable(folder.place)
        return folder

    @classmethod
    def all_in(cls, storage: Place) -> list["SweepFolder"]:
        return [cls(place) for place in (storage / "sweeps").folders() if not place.name.startswith(".")]

    def __truediv__(self, name: str) -> Place:
        return self.place / name

    @property
    def storage(self) -> Place:
        return self.place.parent.parent

    def record(self) -> SweepRecord | None:
        return SweepRecord.read(self / "sweep.json")

    def write_record(self, record: SweepRecord) -> None:
        record.write(self / "sweep.json")

    def trials(self) -> list[TrialRecord]:
        files = [
            place for place in (self / "trials").children() if place.name.removesuffix(".json").isdigit()
        ]
        return sorted(filter(None, in_parallel(TrialRecord.read, files)), key=lambda trial: trial.number)

    def has_results(self) -> bool:
        """Whether a trial has given an objective. Until then, a mended spec can keep the sweep's name."""
        return any(trial.state in ("complete", "pruned") for trial in self.trials())

    def write_trial(self, trial: TrialRecord) -> None:
        trial.write(self / f"trials/{trial.number:05d}.json")


def standing(trial: TrialRecord) -> tuple[float, float, int]:
    """Lower is better: by objective, then loss, then age."""
    return -(trial.objective or 0), trial.loss or 0, trial.number


def ranked(trials: list[TrialRecord]) -> list[TrialRecord]:
    """The complete trials, best first."""
    return sorted((trial for trial in trials if trial.state == "complete"), key=standing)


def leading_first(keys: Iterable[str]) -> list[str]:
    """Searched keys for a table: those that say what kind of model a trial is come first."""
    return sorted(keys, key=lambda key: key not in ("candidate", "encoders.image", "method"))
