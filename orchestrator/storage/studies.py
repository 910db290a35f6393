"""What a study stores. Its folds are ordinary sweeps in the same storage."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from orchestrator.storage.place import Place
from orchestrator.storage.records import Stored
from orchestrator.storage.replacing import complete_switch_if_writable
from orchestrator.storage.results import MethodResult, Spread
from widin.core.errors import InputError

Protocol = Literal["leave-one-out", "each-source"]


class FoldResult(BaseModel):
    sweep: str
    """Its name."""
    domain: str
    """The one that is held out, or the source."""
    repeat: int
    state: Literal["complete", "failed"]
    error: str | None = None
    model: str | None = None
    """What its saved model is, in a sentence."""


class StudyResults(Stored):
    name: str
    protocol: Protocol
    domains: list[str]
    repeats: int
    splits_moved: bool
    """Whether the repeats divided the sources differently."""
    selection: str
    selection_note: str
    measure: str
    """What the figures are, such as `accuracy`."""
    verdict: str
    warnings: list[str]
    notes: list[str]
    folds: list[FoldResult]
    methods: dict[str, MethodResult]
    """`domains` holds each fold's target figure, and `target` their mean. It is None where one is missing."""
    published: dict[str, dict[str, float]] = {}
    published_in: str | None = None

    @property
    def failed(self) -> list[FoldResult]:
        return [fold for fold in self.folds if fold.state == "failed"]

    def cells_of(self, row: MethodResult) -> list[Spread | None]:
        """Its figure on each domain, and then their mean."""
        return [*map(row.domains.get, self.domains), row.on("target")]


@dataclass(frozen=True)
class StudyFolder:
    """`<storage>/studies/<name>-<protocol>`."""

    place: Place

    @classmethod
    def at(cls, location: str) -> Self | None:
        place = Place.parse(location)
        if not (place / "study.yaml").exists():
            return None
        complete_switch_if_writable(place)
        return cls(place)

    @classmethod
    def open(cls, location: str) -> Self:
        if (study := cls.at(location)) is None:
            raise InputError(f"{Place.parse(location)} holds no study. Give a folder like runs/studies/NAME.")
        return study

    @classmethod
    def finished_in(cls, storage: Place) -> list[Self]:
        places = (storage / "studies").folders()
        return [cls(place) for place in places if StudyResults.read(place / "results.json")]

    @property
    def storage(self) -> Place:
        return self.place.parent.parent

    def results(self) -> StudyResults:
        if results := StudyResults.read(self.place / "results.json"):
            return results
        raise InputError(
            f"{self.place} has no results yet. Run the study's command again to finish it. "
            f"Its folds are in {self.storage / 'sweeps'}."
        )
