"""The files of a sweep that its parent run carries, with the saved classifier as an MLflow model."""

from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import widin
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.scratch import scratch_folder
from widin.core.hashing import digest_of

_FILES = ("spec.yaml", "results.json", "best.yaml", "audit.json", "report.html")
_FOLDERS = ("tables", "model")
_MODEL_NEEDS = (
    "filelock",
    "huggingface-hub",
    "mlflow",
    "numpy",
    "open_clip_torch",
    "pillow",
    "pillow-heif",
    "pooch",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "sentencepiece",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)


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
    return {name: digest_of(files)[:8] for name, files in found.items() if files}


def upload(client: MlflowClient, run_id: str, folder: SweepFolder, name: str) -> None:
    # The client's own calls remember where a run's files were, even after the storage has moved.
    store = get_artifact_repository(client.get_run(run_id).info.artifact_uri, client.tracking_uri)
    with scratch_folder() as scratch:
        copy = scratch / name
        if name in _FILES:
            copy.write_bytes((folder / name).read())
            store.log_artifact(str(copy))
            return
        (folder / name).copy_to(Place(str(copy)))
        if name == "model":
            copy = _package_model(copy, scratch / "packaged")
        # A sweep that finishes again may have fewer files than before.
        if isinstance(store, LocalArtifactRepository):  # whose own deletion misreads a path with a %
            (Place(store.artifact_dir) / name).remove()
        elif store.list_artifacts(name):
            store.delete_artifacts(name)
        store.log_artifacts(str(copy), name)


def _package_model(classifier: Path, destination: Path) -> Path:
    """The model carries `widin` itself, so that it loads wherever its requirements can be installed."""
    import mlflow.pyfunc

    mlflow.pyfunc.save_model(
        str(destination),
        python_model=str(Path(__file__).with_name("widin_model.py")),
        artifacts={"classifier": str(classifier)},
        code_paths=[str(Path(widin.__file__).parent)],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _MODEL_NEEDS],
    )
    return destination
