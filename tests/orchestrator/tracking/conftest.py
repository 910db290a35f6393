import shutil

import pytest

from orchestrator.storage.place import Place
from orchestrator.tracking.connection import configure_mlflow, connect, default_uri


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    configure_mlflow()
    connect(default_uri(Place.parse(folder)))
    return folder / "mlflow.db"


@pytest.fixture
def storage(tmp_path, empty_database):
    """Its database exists already, which saves each test MLflow's migrations."""
    folder = tmp_path / "my runs 100%20?#"
    folder.mkdir()
    shutil.copy(empty_database, folder)
    return Place.parse(folder)


@pytest.fixture
def client(storage):
    return connect(default_uri(storage))
