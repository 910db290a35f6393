"""Joining a Ray cluster, or starting a private one. Importing this file imports no Ray."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

WORKER_SETTINGS = {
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


@contextmanager
def connected(address: str | None, log_file: Path) -> Iterator[None]:
    """Joins `address`, or else RAY_ADDRESS, which `ray job submit` sets. With neither, embeds Ray.

    Ray's output is appended to `log_file`. sys.stdout, sys.stderr and signal handlers stay the caller's.
    """
    quiet_environment()
    from orchestrator.runtime.chatter import chatter_to, native_errors_to
    from orchestrator.runtime.embedded import embedded
    from orchestrator.runtime.join import joined

    address = address or os.environ.get("RAY_ADDRESS") or "local"
    settings = {name: os.environ[name] for name in WORKER_SETTINGS}
    session = embedded() if address == "local" else joined(address, settings)
    with chatter_to(log_file) as log, ExitStack() as stack:
        try:
            with _own_signal_handlers(), native_errors_to(log):
                stack.enter_context(session)
            yield
        finally:
            with _own_signal_handlers(), native_errors_to(log):
                stack.close()


@contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Ray takes SIGTERM twice as it starts, in Python and in C++, and resets it as it stops."""
    from ray._private import utils

    from orchestrator.runtime.overrides import attribute

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with attribute(utils, "set_sigterm_handler", lambda handler: None):
            yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)
