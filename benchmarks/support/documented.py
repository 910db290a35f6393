"""The baseline: a Tuner whose every trial starts a TorchTrainer, as Ray's guide shows."""

import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.runtime.start import connected


def documented_seconds(
    work: Callable[[dict[str, Any]], float], space: dict[str, Any], trials: int, at_once: int, folder: Path
) -> float:
    """Each trial has one Train worker with one CPU. Starting Ray is not timed, and nothing goes to MLflow."""
    with connected("local", folder / "baseline.log"):
        from ray import train, tune
        from ray.train.torch import TorchTrainer

        def worker(config: dict[str, Any]) -> None:
            train.report({"objective": work(config)})

        def trial(config: dict[str, Any]) -> None:
            TorchTrainer(
                worker,
                train_loop_config=config,
                scaling_config=train.ScalingConfig(num_workers=1),
                run_config=train.RunConfig(name=uuid.uuid4().hex, storage_path=str(folder)),
            ).fit()

        began = time.perf_counter()
        results = tune.Tuner(
            # With Tune's default of one CPU, a waiting trial would keep a core from the workers.
            tune.with_resources(trial, {"cpu": 0, "memory": 1e6}),
            param_space={key: tune.loguniform(*bounds) for key, bounds in space.items()},
            tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=at_once),
            run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
        ).fit()
        if results.errors:
            raise results.errors[0]
        return time.perf_counter() - began
