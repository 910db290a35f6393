"""A stored sweep, as programs see it."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.runtime.caller import process_kept
from orchestrator.storage.models import loaded
from orchestrator.storage.records import SweepFolder, leading_first
from orchestrator.storage.results import Results

if TYPE_CHECKING:
    import pandas as pd

    from widin.model.classifier import Classifier

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Sweep:
    """It reads the storage whenever it is asked, so it follows a sweep that is still running."""

    def __init__(self, stored: SweepFolder) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"Sweep({self.folder!r})"

    @property
    def folder(self) -> str:
        return str(self._stored.place)

    @property
    def trials(self) -> "pd.DataFrame":
        """One row a trial: `number`, `state`, `objective`, `loss`, `seconds`, `error`, and each searched key."""
        import pandas as pd

        trials = self._stored.trials()
        keys = leading_first(dict.fromkeys(key for trial in trials for key in trial.params))
        rows = [
            trial.params | dict(trial) | {"seconds": trial.ended and trial.ended - trial.started}
            for trial in trials
        ]
        return pd.DataFrame(rows, columns=["number", "state", "objective", "loss", "seconds", "error", *keys])

    @property
    def results(self) -> dict[str, Any] | None:
        """What `results.json` holds, or None before the sweep has finished."""
        file = self._stored / "results.json"
        return None if Results.read(file) is None else dict(json.loads(file.read()))

    def model(self, device: str | None = None) -> "Classifier":
        """The saved model, as `widin.load` gives it."""
        with process_kept(), loaded(str(self._stored / "model"), None, device) as classifier:
            return classifier

    def adapt(
        self,
        images: Paths,
        *,
        output: str | os.PathLike[str],
        labels: Paths | None = None,
        ask: int | None = None,
        accuracy: float | None = None,
        shares: Literal["training"] | None = None,
        overrides: Mapping[str, Any] | Sequence[str] | None = None,
        precision: Literal["fp32", "bf16"] | None = None,
        address: str | None = None,
        tracking_uri: str | None = None,
    ) -> dict[str, Any]:
        """Writes a model for a new domain, as `widin-orch adapt` does. It returns what `--json` prints."""
        with process_kept():
            from orchestrator.adapt.lifecycle import run_adapt
            from orchestrator.adapt.request import Request, as_paths
            from orchestrator.console.display import Display
            from orchestrator.storage.place import Place
            from orchestrator.sweep.request import as_assignments
            from orchestrator.tracking.mirror import chosen_uri

            request = Request(
                sweep=self._stored,
                images=as_paths(images),
                output=Place.parse(os.fspath(output)),
                labels=as_paths([] if labels is None else labels),
                ask=ask,
                accuracy=accuracy,
                shares=shares,
                assignments=as_assignments(overrides or {}),
                precision=precision,
                address=address,
                tracking_uri=chosen_uri(self._stored.storage, tracking_uri),
            )
            with Display() as display:
                return run_adapt(request, display).model_dump(mode="json")
