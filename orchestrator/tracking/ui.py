"""The MLflow UI on loopback. It runs inside this process, so nothing can outlive it."""

import os
import socket
import warnings
from collections.abc import Callable

from orchestrator.records import SweepFolder
from orchestrator.storage import Place
from orchestrator.tracking.connection import artifact_root, configure_mlflow, connect, default_uri
from orchestrator.tracking.mirror import rebuild
from widin.errors import InputError

_HOST = "127.0.0.1"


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
        import uvicorn
        from mlflow.server.fastapi_app import app

        latest = max(sweeps, key=lambda sweep: sweep.ended or sweep.started)
        experiment = connect(uri).get_experiment_by_name(latest.name)
        page = f"#/experiments/{experiment.experiment_id}/runs" if experiment else ""
        # The socket already listens, so a browser that comes early waits and is not refused.
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/{page}")
        config = uvicorn.Config(app, log_config=None, log_level="error", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from error
