"""Gives a fresh Ray Tune Tuner the trials that a ledger still wants. Tune's own state is thrown away."""

import os
import tempfile
import uuid
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.errors import StorageError
from orchestrator.records import TrialRecord
from orchestrator.runtime.placement import Share
from orchestrator.search.ledger import Ledger
from orchestrator.search.trial import TrialKit, failed

RETRIES = 2
"""After a trial's process or node dies. Errors in a trial are reported, and never reach Tune."""
SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints whatever the verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


def _run_trial(config: dict[str, str], kit: TrialKit) -> None:
    # Records travel as text, because Tune flattens nested results.
    try:
        record = kit.run(
            TrialRecord.model_validate_json(config["record"]),
            at_rung=lambda record: tune.report({"record": record.model_dump_json()}),
        )
    except StorageError as error:
        tune.report({"fault": str(error), "done": True})
    else:
        tune.report({"record": record.model_dump_json(), "done": True})


class _OnLedger:
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its parts for a restore that never comes."""
        return {}


class _LedgerSearcher(_OnLedger, Searcher):
    def suggest(self, trial_id: str) -> Any:
        record = self._ledger.begin()
        return Searcher.FINISHED if record is None else {"record": record.model_dump_json()}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result is None or error:
            return
        if "fault" in result:
            self._ledger.fault = result["fault"]
            return
        record = TrialRecord.model_validate_json(result["record"])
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


class _Crashes(_OnLedger, tune.Callback):
    """Records a trial whose process kept dying, as it does when memory runs out."""

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        record = TrialRecord.model_validate_json(trial.config["record"])
        self._ledger.end(failed(record, trial.get_pickled_error() or trial.get_error()))


def run_trials(ledger: Ledger, kit: TrialKit, concurrency: int) -> None:
    os.environ.update(SETTINGS)
    # A trial that waits for other workers must hold nothing that they could need.
    held = {"CPU": kit.place.cpus, "GPU": kit.place.gpus} if isinstance(kit.place, Share) else {"memory": 1e6}
    trainable = tune.with_resources(
        tune.with_parameters(_run_trial, kit=kit), tune.PlacementGroupFactory([held])
    )
    with tempfile.TemporaryDirectory(prefix="widin-tune-", ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_LedgerSearcher(ledger),
                scheduler=_LedgerScheduler(ledger),
                num_samples=ledger.waiting,
                max_concurrent_trials=concurrency,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=f"search-{uuid.uuid4().hex}",
                storage_path=scratch,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_Crashes(ledger)],
                verbose=0,
            ),
        ).fit()
    if ledger.fault:
        raise StorageError(ledger.fault)
