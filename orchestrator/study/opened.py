"""A stored study, as programs see it."""

from typing import TYPE_CHECKING, Any

from orchestrator.storage.records import SweepFolder
from orchestrator.storage.studies import FoldResult, StudyFolder
from orchestrator.sweep.opened import Sweep
from widin.core.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd


class Study:
    def __init__(self, stored: StudyFolder) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"Study({self.folder!r})"

    @property
    def folder(self) -> str:
        return str(self._stored.place)

    @property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds."""
        return self._stored.results().model_dump(mode="json")

    @property
    def table(self) -> "pd.DataFrame":
        """Each method's mean on each domain, and its `average`. What is missing is NaN."""
        import pandas as pd

        results = self._stored.results()
        cells = map(results.cells_of, results.methods.values())
        rows = [[cell and cell.mean for cell in own] for own in cells]
        return pd.DataFrame(rows, list(results.methods), [*results.domains, "average"], dtype=float)

    @property
    def folds(self) -> "pd.DataFrame":
        """One row a sweep: `sweep`, `domain`, `repeat`, `state`, `error` and `model`."""
        import pandas as pd

        return pd.DataFrame(map(dict, self._stored.results().folds), columns=list(FoldResult.model_fields))

    def sweep(self, domain: str, repeat: int = 0) -> Sweep:
        """The fold of a column of the table."""
        results = self._stored.results()
        for fold in results.folds:
            if (fold.domain, fold.repeat) == (domain, repeat):
                return Sweep(SweepFolder(self._stored.storage / "sweeps" / fold.sweep))
        advice = (
            f"It has {results.repeats}." if domain in results.domains else suggest(domain, results.domains)
        )
        raise InputError(f"The study has no repeat {repeat} of '{domain}'. {advice}")
