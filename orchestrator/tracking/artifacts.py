"""The files of a sweep that its parent run carries, with the saved classifier as an MLflow model."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Run
from mlflow.exceptions import MlflowException, RestException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from orchestrator.storage.models import copy_model
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.scratch import scratch_folder
from orchestrator.tracking.connection import time_to_upload
from orchestrator.tracking.runs import DESCRIPTION, ModelCard
from widin.core.hashing import digest_of

_FILES = ("spec.yaml", "results.json", "best.yaml", "audit.json", "report.html")
TABLES, MODEL = "tables", "model"
_DESCRIPTION, _STAMP = "model.json", "widin.model_stamp"
_PACKAGING = 3
"""Raise it when the package changes, so that stored models are logged anew."""


class StoredFile(NamedTuple):
    name: str
    size: int
    modified: float


def describe(place: Place) -> list[StoredFile]:
    """The file at this place, or those below it."""
    info = place.filesystem.get_file_info(place.path)
    files = {place.name: info} if info.is_file else place.files()
    return [StoredFile(name, file.size, file.mtime_ns / 1e9) for name, file in sorted(files.items())]


def stamps(folder: SweepFolder) -> dict[str, str]:
    """For each artifact that is ready, a text that changes when it is written again."""
    found = {name: describe(folder / name) for name in (*_FILES, TABLES)}
    found[MODEL] = describe(folder / MODEL / _DESCRIPTION)
    return {name: digest_of(files, _PACKAGING)[:8] for name, files in found.items() if files}


def upload(client: MlflowClient, run_id: str, place: Place) -> None:
    """A file, or the folder of tables."""
    store, name = _store_of(client, client.get_run(run_id)), place.name
    with scratch_folder() as scratch, time_to_upload():
        if name != TABLES:
            (scratch / name).write_bytes(place.read())
            store.log_artifact(str(scratch / name))
            return
        place.copy_to(Place(str(scratch / name)))
        store.log_artifacts(str(scratch / name), name)
        for file in store.list_artifacts(name):  # A sweep that finishes again may have fewer tables.
            if not (scratch / file.path).exists():
                _remove(store, file.path)


def _store_of(client: MlflowClient, run: Run) -> ArtifactRepository:
    """The client's own calls remember where a run's files were, even after the storage has moved."""
    return get_artifact_repository(run.info.artifact_uri, client.tracking_uri)


def _remove(store: ArtifactRepository, name: str) -> None:
    if isinstance(store, LocalArtifactRepository):  # whose own deletion misreads a path with a %
        (Place(store.artifact_dir) / name).remove()
    else:
        store.delete_artifacts(name)


def log_model(client: MlflowClient, run_id: str, model: Place, card: ModelCard) -> None:
    """As a logged model, which `runs:/ID/model` finds too."""
    run = client.get_run(run_id)
    experiment, own = run.info.experiment_id, _store_of(client, run)
    try:
        listed = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
    except RestException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise
        _send_model(model, run_id, own, MODEL)  # A server before MLflow 3 has no logged models.
        return
    stamp = digest_of((model / _DESCRIPTION).read().decode(), card.params, _PACKAGING)[:16]
    kept = next((other for other in listed if other.tags.get(_STAMP) == stamp), None)
    if kept is None:
        kept = client.create_logged_model(
            experiment, MODEL, run_id, {DESCRIPTION: card.description}, card.params
        )
        try:
            _send_model(model, run_id, get_artifact_repository(kept.artifact_location, client.tracking_uri))
        except Exception:
            client.delete_logged_model(kept.model_id)  # It would hide its predecessor.
            raise
        client.finalize_logged_model(kept.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(kept.model_id, step=0)])
        metrics = [Metric(*point, model_id=kept.model_id) for point in card.points]
        client.log_batch(run_id, metrics=metrics, synchronous=True)
    # The stamp comes last, so that it vouches for the rest. The description changes when the storage moves.
    client.set_logged_model_tags(kept.model_id, {DESCRIPTION: card.description, _STAMP: stamp})
    # An earlier winner is only hidden. A registered version may still need its files.
    for earlier in (other for other in listed if other is not kept):
        client.delete_logged_model(earlier.model_id)
    logged = get_artifact_repository(kept.artifact_location, client.tracking_uri)
    if isinstance(own, LocalArtifactRepository) and isinstance(logged, LocalArtifactRepository):
        # On a disk, the run can show the same files at no cost.
        source, copy = Path(logged.artifact_dir), Place(own.artifact_dir) / MODEL
        copy.remove()
        for name in Place(str(source)).files():
            (copy / name).share(source / name)
        return
    # Earlier releases uploaded a second copy to the run, which is now out of date.
    with suppress(MlflowException):
        if own.list_artifacts(MODEL) and not client.search_model_versions(f"run_id = '{run_id}'"):
            _remove(own, MODEL)


def _send_model(model: Place, run_id: str, store: ArtifactRepository, folder: str | None = None) -> None:
    from orchestrator.tracking.model_package import package_model

    with scratch_folder() as scratch, time_to_upload():
        # MLflow copies what it packages. So it gets the description alone, and the rest is linked in after.
        Place(str(scratch / MODEL / _DESCRIPTION)).write((model / _DESCRIPTION).read())
        package_model(scratch / MODEL, package := scratch / "package", run_id)
        if isinstance(store, LocalArtifactRepository):
            store.log_artifacts(str(package), folder)
            copy_model(model, Place(str(Path(store.artifact_dir, folder or ""))) / "artifacts" / MODEL)
        else:
            copy_model(model, Place(str(package)) / "artifacts" / MODEL)
            store.log_artifacts(str(package), folder)
