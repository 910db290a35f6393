"""Where MLflow keeps its data, and a client that neither talks nor waits more than it must."""

import logging
import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from platformdirs import user_cache_path

from orchestrator.runtime.overrides import environment
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.place import Place
from orchestrator.storage.scratch import scratch_folder
from widin.core.hashing import digest_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

CALL_SECONDS, UPLOAD_SECONDS = 15, 600
BETWEEN_COMMITS_SECONDS = 0.05
"""Other sweeps may be waiting to write to the same file."""
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
uploading = threading.Event()
_SILENCE = logging.NullHandler()
_SQLITE = "sqlite:///"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_ARTIFACT_ROOT = re.compile(r"file://.*/mlflow-artifacts(?=/\d+$|$)")
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def default_uri(storage: Place) -> str:
    """SQLite inside the storage or, for one that is remote or read-only, in a cache folder."""
    return _sqlite_uri(_local_folder(storage) / "mlflow.db")


def display_uri(uri: str) -> str:
    scheme, mark, rest = uri.partition("://")
    if rest.startswith("/"):
        return uri
    # Up to the last @, because people leave / and @ unquoted in passwords.
    return without_credentials(scheme + mark + rest.rpartition("@")[2])


def artifact_root(storage: Place, uri: str) -> str | None:
    """None for a server, which chooses for itself."""
    if not uri.startswith(_DATABASES):
        return None
    database = _sqlite_file(uri)
    return ((database.parent if database else _local_folder(storage)) / "mlflow-artifacts").as_uri()


def configure_mlflow() -> None:
    """Call it before MLflow is imported."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # MLflow logs a traceback before it raises. The mirror gives the reason once, in a line.
    logging.getLogger("mlflow").addHandler(_SILENCE)
    # The mirror retries by itself, after it has looked. A blind retry can create a run twice.
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    for name, value in {
        _TIMEOUT: str(CALL_SECONDS),
        "MLFLOW_CONFIGURE_LOGGING": "false",  # it would close this process's log files
        "MLFLOW_DISABLE_AGENT_HINT": "true",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_UV_AUTO_DETECT": "false",  # a lock file in the current folder can hold an index's password
        "MLFLOW_MODEL_CATALOG_URI": "",
    }.items():
        os.environ.setdefault(name, value)


@contextmanager
def time_to_upload() -> Iterator[None]:
    """A server answers an upload only when it has passed the file on. MLflow has one timeout for all requests."""
    uploading.set()
    try:
        with environment(**{_TIMEOUT: str(max(UPLOAD_SECONDS, int(os.environ.get(_TIMEOUT, 0))))}):
            yield
    finally:
        uploading.clear()


def connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    create_if_missing(uri)
    return MlflowClient(uri)


def create_if_missing(uri: str) -> None:
    """MLflow's migrations cannot go on after a kill, so only a finished database gets the name."""
    if (database := _sqlite_file(uri)) is None or database.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with scratch_folder() as scratch, suppress(FileExistsError):
        draft = scratch / "mlflow.db"
        SqlAlchemyStore(_sqlite_uri(draft), (database.parent / "mlflow-artifacts").as_uri()).engine.dispose()
        Place(str(database)).write(draft.read_bytes(), replace=False)


def open_experiment(client: "MlflowClient", name: str, artifact_root: str | None) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # Without this tag the UI opens on traces of language models, of which there are none.
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, artifact_root, kind)
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def follow_move(storage: Place, uri: str) -> None:
    """MLflow stores absolute paths. In a storage that was moved or copied, this points them at its own files."""
    database, root = _sqlite_file(uri), artifact_root(storage, uri)
    if uri != default_uri(storage) or database is None or not database.exists():
        return
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        locations = connection.execute("SELECT artifact_location FROM experiments").fetchall()
        roots = {found[0] for (location,) in locations if (found := _ARTIFACT_ROOT.match(location or ""))}
        for old, (table, column) in product(roots - {root}, _PATH_COLUMNS):
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column} || '/', :old || '/') = 1",
                {"old": old, "new": root},
            )


def _local_folder(storage: Place) -> Path:
    """SQLite needs a disk that it can write."""
    folder = storage.local
    if folder and all(os.access(path, os.W_OK) for path in (folder, folder / "mlflow.db") if path.exists()):
        return folder
    return user_cache_path("widin-orch").resolve() / "mlflow" / digest_of(str(storage))[:16]


def _sqlite_uri(database: Path) -> str:
    return _SQLITE + quote(str(database))


def _sqlite_file(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).resolve()
