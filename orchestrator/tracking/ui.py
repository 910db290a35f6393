"""The MLflow UI on loopback. It runs inside this process, so nothing can outlive it."""

import logging
import os
import socket
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.tracking.connection import artifact_root, configure_mlflow, connect, default_uri
from orchestrator.tracking.mirror import rebuild
from orchestrator.tracking.runs import LEADERBOARD, TRAINING_VIEW
from widin.core.errors import InputError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_HOST = "127.0.0.1"
# The UI keeps these in the browser. Without them it opens an experiment, whatever its kind, on a page for
# language models, beside its assistant.
_PREFERENCES = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
</script>"""


def serve(storage: Place, port: int, announce: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM, which then takes its usual course. Port 0 is any free port."""
    sweeps = [record for folder in SweepFolder.all_in(storage) if (record := folder.record())]
    if not sweeps:
        raise InputError(f"{storage} holds no sweep. Run one first, or name its storage with --storage.")
    with _listen(port) as listener:
        uri = default_uri(storage)
        configure_mlflow()
        # What `mlflow server` tells its workers.
        os.environ["_MLFLOW_SERVER_FILE_STORE"] = os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = uri
        os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(artifact_root(storage, uri))
        os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
        rebuild(storage, uri)

        # MLflow's use of its own dependencies is nothing that a user can act on.
        warnings.filterwarnings("ignore", module=r"mlflow\.")
        # It also logs an error for each optional feature that the page asks about.
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        import uvicorn
        from mlflow.server.fastapi_app import app

        app.add_middleware(_without_assistant)
        _open_on_training_runs()
        latest = max(sweeps, key=lambda sweep: sweep.ended or sweep.started)
        experiment = connect(uri).get_experiment_by_name(latest.name)
        view = f"{TRAINING_VIEW}&viewStateShareKey={LEADERBOARD}"
        page = f"#/experiments/{experiment.experiment_id}/runs?{view}" if experiment else ""
        # The socket already listens, so a browser that comes early waits and is not refused.
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/{page}")
        config = uvicorn.Config(app, log_config=None, log_level="error", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _open_on_training_runs() -> None:
    from mlflow.server import app

    page = Path(str(app.static_folder), "index.html").read_text(encoding="utf-8")
    app.view_functions["serve"] = lambda: page.replace("<head>", f"<head>{_PREFERENCES}", 1)


def _without_assistant(app: "ASGIApp") -> "ASGIApp":
    """MLflow's assistant can run commands and call language models. A viewer of runs needs neither."""
    from starlette.responses import JSONResponse

    async def route(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if "/mlflow/assistant" in scope.get("path", ""):
            await JSONResponse({"detail": "The assistant is off."}, 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return route


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from error
