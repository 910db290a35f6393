import pytest

from orchestrator.report.page import write_report
from orchestrator.storage.place import Place
from orchestrator.tracking.connection import connect, default_uri
from orchestrator.tracking.mirror import rebuild
from tests.support.mlflow_runs import runs_of
from tests.support.s3 import s3_server
from tests.support.sweeps import finished_sweep


@pytest.mark.slow
def test_a_sweep_on_s3_is_reported_and_mirrored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with s3_server() as server:
        storage = Place.parse(server.uri("runs"))
        sweep = finished_sweep(storage)
        write_report(sweep)
        assert rebuild(storage, default_uri(storage)) == 1
        report = (sweep / "report.html").read()
    assert len(runs_of(connect(default_uri(storage)))[1]) == 4
    assert [file.read_bytes() for file in tmp_path.rglob("report.html")] == [report]
    assert len(list(tmp_path.rglob("tables/comparison.*"))) == 3
