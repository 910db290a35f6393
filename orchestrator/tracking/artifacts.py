"""The files of a sweep that its parent run carries, with the saved classifier as an MLflow model."""

from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import RestException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.scratch import scratch_folder
from widin.core.hashing import digest_of

_FILES = ("spec.yaml", "results.json", "best.yaml", "audit.json", "report.html")
_FOLDERS = ("tables", "model")
MODEL = "model"
_STAMP = "widin.model_stamp"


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
    found = {name: describe(folder / name) for name in (*_FILES, *_FOLDERS)}
    if not any(file.name == "model.json" for file in found["model"]):
        del found["model"]
    # With `_STAMP` in it, a model that the first release logged is packaged and listed anew.
    return {name: digest_of(files, _STAMP)[:8] for name, files in found.items() if files}


def upload(client: MlflowClient, run_id: str, folder: SweepFolder, name: str, summary: str) -> None:
    """`summary` describes the model."""
    # The client's own calls remember where a run's files were, even after the storage has moved.
    run = client.get_run(run_id)
    store = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
    with scratch_folder() as scratch:
        copy = scratch / name
        if name in _FILES:
            copy.write_bytes((folder / name).read())
            store.log_artifact(str(copy))
            return
        (folder / name).copy_to(Place(str(copy)))
        if name == MODEL:
            from orchestrator.tracking.model_package import package_model

            package_model(copy, scratch / "packaged", run_id)
            copy = scratch / "packaged"
        _remove(store, name)  # A sweep that finishes again may have fewer files than before.
        store.log_artifacts(str(copy), name)
        if name == MODEL:
            _list_model(client, run, copy, summary)


def _remove(store: ArtifactRepository, name: str) -> None:
    if isinstance(store, LocalArtifactRepository):  # whose own deletion misreads a path with a %
        (Place(store.artifact_dir) / name).remove()
    elif store.list_artifacts(name):
        store.delete_artifacts(name)


def _list_model(client: MlflowClient, run: Run, package: Path, summary: str) -> None:
    """The Models tab lists only a model with files of its own. Programs read the run's copy too."""
    experiment, run_id = run.info.experiment_id, run.info.run_id
    try:
        listed = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
    except RestException as error:
        if error.error_code == "ENDPOINT_NOT_FOUND":  # A server before MLflow 3 has no such tab.
            return
        raise
    stamp = digest_of((package / "artifacts/model/model.json").read_text(encoding="utf-8"))[:16]
    kept = next((one for one in listed if one.tags.get(_STAMP) == stamp), None)
    if kept is None:
        kept = client.create_logged_model(experiment, MODEL, run_id, {"mlflow.note.content": summary})
        get_artifact_repository(kept.artifact_location, client.tracking_uri).log_artifacts(str(package))
        client.finalize_logged_model(kept.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(kept.model_id, step=0)])
        client.set_logged_model_tags(kept.model_id, {_STAMP: stamp})  # last, so that it vouches for the rest
    # An earlier winner is only hidden. A registered version may still need its files.
    for earlier in (one for one in listed if one is not kept):
        client.delete_logged_model(earlier.model_id)
