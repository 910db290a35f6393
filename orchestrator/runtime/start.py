"""Joining a Ray cluster, or starting a private one. Importing this file imports no Ray."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.storage.place import Place

WORKER_SETTINGS = {
    # Work that reserves no GPU sees none.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    # A report is a barrier that Train's controller opens at this interval.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    # Workers may queue behind other trials or an autoscaler. What can never fit is refused beforehand.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(7 * 24 * 3600),
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}


def quiet_environment() -> None:
    """Call this before importing Ray or MLflow, which read these settings once."""
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    for name, value in WORKER_SETTINGS.items():
        os.environ.setdefault(name, value)


def collect_garbage_rarely() -> None:
    """For our own processes. Python walks every object again and again as libraries load, for a tenth of that time."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)


def log_file(folder: "Place") -> Path:
    """Ray's log for a sweep or a study. A bucket cannot be appended to."""
    from platformdirs import user_log_path

    return (folder / "ray.log").local or user_log_path("widin-orch") / f"{folder.name}.log"


@contextmanager
def connected(address: str | None, log_path: Path, *, trains: bool = True) -> Iterator[None]:
    """Joins `address`, or else RAY_ADDRESS, which `ray job submit` sets. With neither, embeds Ray.

    Where no Ray Train job will run, `trains=False` makes an embedded Ray start sooner.
    Ray's output is appended to `log_path`. sys.stdout, sys.stderr and signal handlers stay the caller's.
    A handler that is to end a wait for Ray must raise KeyboardInterrupt: Ray waits on through anything else.
    """
    quiet_environment()
    import ray

    from orchestrator.runtime.embedded import embedded
    from orchestrator.runtime.join import joined
    from orchestrator.runtime.logs import logs_to, native_errors_to
    from orchestrator.runtime.ray_internals import no_implicit_start
    from orchestrator.runtime.signals import handlers_kept
    from orchestrator.runtime.threads import threads_recalled

    if ray.is_initialized():  # The caller's own, or that of a study, which keeps its workers warm.
        with logs_to(log_path), threads_recalled():
            yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    settings = {name: os.environ[name] for name in WORKER_SETTINGS}
    session = embedded(trains) if address == "local" else joined(address, settings)
    with no_implicit_start(), logs_to(log_path) as log, ExitStack() as stack:
        try:
            with handlers_kept(), native_errors_to(log):
                stack.enter_context(session)
            with threads_recalled():
                yield
        finally:
            with handlers_kept(), native_errors_to(log):
                stack.close()
