"""Gives a fresh Ray Tune Tuner the trials that a ledger still wants. Tune's own state is thrown away."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.errors import StorageError, one_line
from orchestrator.runtime.overrides import environment
from orchestrator.runtime.placement import Share
from orchestrator.runtime.ray_internals import adjusted_tune
from orchestrator.runtime.start import quiet_environment
from orchestrator.search.trial import Starved, TrialKit
from orchestrator.storage.records import TrialRecord
from orchestrator.storage.scratch import scratch_folder

if TYPE_CHECKING:  # Each actor imports this file, and needs no Optuna.
    from orchestrator.search.ledger import Ledger

SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints whatever the verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


class TrialActor(tune.Trainable):
    """Tune would start a thread for each trial of a plain function, and fetch its kit again."""

    def setup(self, config: dict[str, str], kit: TrialKit) -> None:  # type: ignore[override]
        quiet_environment()  # A Ray that the caller started has not passed our settings on.
        self._kit = kit
        self._begin(config)

    def reset_config(self, new_config: dict[str, str]) -> bool:
        self.cleanup()
        self._begin(new_config)
        return True

    def step(self) -> dict[str, Any]:
        """To the next rung. Records travel as text, because Tune flattens nested results."""
        try:
            record = next(self._progress)
        except Starved:
            return {"starved": self.config["record"], "done": True}
        except StorageError as error:
            return {"fault": str(error), "done": True}
        return {"record": record.model_dump_json(), "done": record.finished}

    def cleanup(self) -> None:
        self._progress.close()

    def _begin(self, config: dict[str, str]) -> None:
        self._progress = self._kit.progress(TrialRecord.model_validate_json(config["record"]))


class _OnLedger:
    def __init__(self, ledger: "Ledger") -> None:
        super().__init__()
        self._ledger = ledger

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its parts for a restore that never comes."""
        return {}

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """Tune would take the storage's error for the trial's."""
        try:
            yield
        except StorageError as error:
            self._ledger.fault = str(error)


class _LedgerSearcher(_OnLedger, Searcher):
    def suggest(self, trial_id: str) -> Any:
        if record := self._ledger.begin():
            return {"record": record.model_dump_json()}
        # The next trial may be waiting for a running one, which may also die and need to begin again.
        return None if self._ledger.running else Searcher.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result is None or error:
            return
        if "fault" in result:
            self._ledger.fault = result["fault"]
            return
        if "starved" in result:
            self._ledger.starved(TrialRecord.model_validate_json(result["starved"]).number)
            return
        record = TrialRecord.model_validate_json(result["record"])
        with self._noting_faults():
            self._ledger.end(record if record.finished else record.model_copy(update={"state": "pruned"}))

    def save(self, checkpoint_path: str) -> None:
        """The records are the state."""


class _LedgerScheduler(_OnLedger, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return (
            self.STOP
            if self._ledger.prunes(TrialRecord.model_validate_json(result["record"]))
            else self.CONTINUE
        )


class _Watch(_OnLedger, tune.Callback):
    """Errors in a trial are reported in its record, so an error that reaches Tune is a death.

    Tune's own retries are not used: they hang on a trial whose actor died while it was being reused.
    """

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        record = TrialRecord.model_validate_json(trial.config["record"])
        _heading, _, cause = Path(trial.error_file).read_text().partition("\n")
        lines = [line for line in cause.splitlines() if not line.startswith("\t")]  # ids of the actor
        with self._noting_faults():
            self._ledger.died(record.number, one_line(" ".join(lines)))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._ledger.fault:
            raise StorageError(self._ledger.fault)


def run_trials(ledger: "Ledger", kit: TrialKit, concurrency: int) -> None:
    # With a searcher other than its own, Tune would start the actors one after another.
    settings = environment(**SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(concurrency))
    # A trial that waits for other workers must hold nothing that they could need.
    held = {"CPU": kit.place.cpus, "GPU": kit.place.gpus} if isinstance(kit.place, Share) else {"memory": 1e6}
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, kit=kit), tune.PlacementGroupFactory([held])
    )
    # Only the driver uses this folder, because trials give Tune no checkpoint.
    with settings, scratch_folder() as scratch, adjusted_tune():
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_LedgerSearcher(ledger),
                scheduler=_LedgerScheduler(ledger),
                num_samples=-1,
                max_concurrent_trials=concurrency,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=f"search-{uuid.uuid4().hex}",
                storage_path=str(scratch),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[_Watch(ledger)],
                verbose=0,
            ),
        ).fit()
