"""`adapted.json`: what `adapt` found, and what the next round in the same folder must remember."""

from pydantic import BaseModel

from orchestrator.adapt.questions import Questions
from orchestrator.storage.place import Place
from orchestrator.storage.records import Stored, SweepFolder
from widin.adaptation.adapting import Findings
from widin.core.errors import InputError

RECORD = "adapted.json"


class Memory(BaseModel):
    """Images are named by their digests."""

    labels: dict[str, str] = {}
    skipped: list[str] = []
    picked: dict[str, str] = {}
    """Why each image was asked for."""
    questions: list[Questions] = []


class Asked(BaseModel):
    images: int
    table: str
    page: str


class Outcome(Findings):
    sweep: str
    model: str
    report: str
    shares: str | None
    asked: Asked | None
    notes: list[str]
    run: str | None = None
    """The id of its MLflow run."""

    def settings(self) -> dict[str, object]:
        wanted = self.sure and self.sure.wanted
        return {"images": self.images, "labels": self.labels, "shares": self.shares, "accuracy": wanted}

    def figures(self) -> dict[str, float]:
        found = {"changed": self.drift.changed, "kept_original": float(self.kept_original)}
        if self.drift.distance:
            found |= {"distance": self.drift.distance.median, "unfamiliar": self.drift.distance.unfamiliar}
        if self.check and self.check.adapted and self.check.original:
            found |= {
                "accuracy/adapted": self.check.adapted.accuracy,
                "accuracy/original": self.check.original.accuracy,
            }
        if self.sure and self.sure.min_score is not None and self.sure.passing is not None:
            found |= {"sure/min_score": self.sure.min_score, "sure/passing": self.sure.passing}
        return found


class Record(Stored):
    outcome: Outcome | None = None
    """None while a round is being written."""
    memory: Memory = Memory()


def open_output(output: Place, sweep: SweepFolder) -> Memory:
    """Refuses a folder in which anything but an earlier round would be replaced."""
    if f"{output.path}/".startswith(f"{sweep.place.path}/") or (output / "sweep.json").exists():
        raise InputError(
            f"{output} belongs to a sweep, which adapt leaves unchanged. Give --output a new folder."
        )
    if output.local and output.local.is_file():
        raise InputError(f"{output} is a file. Give --output a folder.")
    if record := Record.read(output / RECORD):
        return record.memory
    for name in (RECORD, "model", "report.html", "label.html"):
        if (output / name).exists():
            raise InputError(
                f"{output / name} is not from an earlier round of adapt, or {RECORD} is damaged. "
                "Give --output a new folder, so that nothing is replaced."
            )
    return Memory()
