"""A sweep's next outputs. They take the place of its earlier ones only when all of them are whole."""

from dataclasses import dataclass
from typing import Self

from orchestrator.report.page import outdated_tables
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.replacing import new_draft, switch
from orchestrator.storage.results import FINAL_MODEL
from widin.model.description import DESCRIPTION
from widin.model.folder import parts_listed

MODELS = ("model", FINAL_MODEL)
FILES = ("results.json", "predictions.parquet", "exhibits.json", "best.yaml", "audit.json", "report.html")


@dataclass(frozen=True)
class Draft(SweepFolder):
    """The sweep as it will be: its own records, with the outputs that have been drafted."""

    outputs: Place

    @classmethod
    def of(cls, sweep: SweepFolder) -> Self:
        return cls(sweep.place, new_draft(sweep.place))

    def __truediv__(self, name: str) -> Place:
        is_output = name.partition("/")[0] in (*FILES, *MODELS, "tables")
        return (self.outputs if is_output else self.place) / name

    def publish(self) -> None:
        drafted = self.outputs.files()
        outdated = [name for name in FILES if name not in drafted] + outdated_tables(self.place, drafted)
        for model in (model for model in MODELS if f"{model}/{DESCRIPTION}" in drafted):
            kept = {DESCRIPTION, *parts_listed((self.outputs / model / DESCRIPTION).read())}
            outdated += [
                f"{model}/{part.name}" for part in (self.place / model).children() if part.name not in kept
            ]
        switch(self.place, self.outputs, "results.json", outdated)
