# ruff: noqa: F811
"""A team's tracking server: it has a login, and keeps artifacts on S3."""

import secrets
import shutil

import mlflow
import pytest
from mlflow.server.auth.client import AuthServiceClient

import orchestrator
from benchmarks.support.s3_server import BUCKET
from orchestrator.errors import SweepFailed
from orchestrator.runtime.overrides import environment
from orchestrator.storage.place import Place
from orchestrator.tracking.mirror import rebuild
from tests.support.mlflow_runs import runs_of
from tests.support.mlflow_server import MlflowServer
from tests.support.s3 import s3  # noqa: F401
from tests.support.sweeps import finished_sweep
from widin.model.description import read_description

PASSWORD = secrets.token_hex(12)
AUTH = """[mlflow]
default_permission = READ
database_uri = sqlite:///auth.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@pytest.fixture(scope="module")
def server(s3, tmp_path_factory):
    """It is used by an ordinary user."""
    folder = tmp_path_factory.mktemp("server")
    # Without the cache, each request hashes the password again.
    (folder / "auth.ini").write_text(AUTH)
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{s3.port}",
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_TRACKING_USERNAME": "admin",
        "MLFLOW_TRACKING_PASSWORD": PASSWORD,
    }
    options = "--app-name", "basic-auth", "--artifacts-destination", f"s3://{BUCKET}/proxied"
    with environment(**settings), MlflowServer(folder, *options) as server:
        AuthServiceClient(server.uri).create_user("member", PASSWORD)
        with environment(MLFLOW_TRACKING_USERNAME="member", MLFLOW_TRACKING_URI=server.uri):
            yield server


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("route", ["proxied", "direct"])
def test_the_model_is_uploaded_once_and_comes_back_whole(server, s3, workshop, tmp_path, route):
    storage, client = Place.parse(tmp_path / "runs"), server.client()
    if route == "direct":
        client.create_experiment(route, f"s3://{BUCKET}/direct")
    shutil.copytree(workshop.saved_model, (finished_sweep(storage, route) / "model").local)
    rebuild(storage, server.uri)
    parent, children = runs_of(client, route)
    stored = [name.rpartition("/")[2] for name in Place.parse(s3.uri(route)).files()]
    assert (len(children), stored.count("tower.safetensors"), stored.count("results.json")) == (4, 1, 1)
    fetched = mlflow.artifacts.download_artifacts(f"runs:/{parent.info.run_id}/model", dst_path=tmp_path)
    assert read_description(Place.parse(fetched).local / "artifacts/model") == read_description(
        workshop.saved_model
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_wrong_password_is_named_and_not_shown(server, tmp_path, monkeypatch):
    finished_sweep(storage := Place.parse(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a-wrong-password")
    with pytest.raises(SweepFailed, match=r"401|not authenticated") as failure:
        rebuild(storage, server.uri)
    assert "a-wrong-password" not in str(failure.value)


@pytest.mark.parametrize(
    ("uri", "said"), [("http://me:secret@127.0.0.1:9", True), ("none", False), ("", False)]
)
def test_a_server_is_named_before_the_work_starts(tmp_path, monkeypatch, capsys, uri, said):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(orchestrator.InputError, match="neither a file nor a bundled spec"):
        orchestrator.run_sweep("no-such-spec", storage=tmp_path)
    assert capsys.readouterr().out.startswith("MLflow: http://127.0.0.1:9 gets the runs") == said
