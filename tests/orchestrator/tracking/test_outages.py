import http.client
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.storage.place import Place
from orchestrator.tracking.mirror import Mirror
from tests.support.mlflow_runs import eventually, history, runs_of, statuses
from tests.support.mlflow_server import MlflowServer, free_port
from tests.support.sweeps import finish_sweep, finished_sweep, make_trial, start_sweep

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def storage(tmp_path):
    return Place.parse(tmp_path)


def started(sweep, uri):
    mirror = Mirror(sweep, uri)
    mirror.start()
    return mirror


def test_the_mirror_catches_up_when_mlflow_returns_or_at_the_next_start(server, storage):
    client = server.client()
    patient = start_sweep(storage, "patient", [make_trial(0, "running")])
    mirror = started(patient, server.uri)
    eventually(lambda: statuses(client, "patient") == {0: "RUNNING"})

    server.stop()
    try:
        for trial in map(make_trial, range(3)):
            patient.write_trial(trial)
            mirror.trial_changed(trial)
        finish_sweep(patient)
        mirror.sweep_changed()
        hasty = finished_sweep(storage, "hasty")
        assert "refused" in started(hasty, server.uri).close(300)
    finally:
        server.start()

    eventually(lambda: statuses(client, "patient") == dict.fromkeys(range(3), "FINISHED"))
    assert mirror.close(300) is None
    assert started(hasty, server.uri).close(300) is None
    parent, children = runs_of(client, "hasty")
    assert len(children) == 4
    assert "results.json" in [file.path for file in client.list_artifacts(parent.info.run_id)]


HANG = """
import os, sys
os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "9999"
from orchestrator.storage.records import SweepFolder
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.connection import configure_mlflow
configure_mlflow()
import orchestrator.tracking.writer
sweep = SweepFolder.open(sys.argv[1])
mirror = Mirror(sweep, sys.argv[2])
mirror.start()
mirror.trial_changed(sweep.trials()[0])
print(mirror.close(2))
"""


def test_a_server_that_hangs_does_not_keep_the_process(server, storage):
    sweep = finished_sweep(storage, "hung")
    server.freeze()
    try:
        command = [sys.executable, "-c", HANG, str(sweep.place), server.uri]
        said = subprocess.check_output(command, text=True, timeout=180)
    finally:
        server.thaw()
    assert said == f"MLflow at {server.uri} did not catch up within 2 s.\n"


def test_the_reason_holds_no_password(storage):
    uri = f"http://ann:s3cret@127.0.0.1:{free_port()}"
    reason = started(finished_sweep(storage), uri).close(300)
    assert "127.0.0.1" in reason
    assert "s3cret" not in reason


@contextmanager
def proxied(server, passes_reply):
    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = http.client.HTTPConnection("127.0.0.1", server.port)
            upstream.request(self.command, self.path, body, {"Content-Type": "application/json"})
            reply = upstream.getresponse()
            content = reply.read()
            upstream.close()
            if not passes_reply(self.command, self.path):
                return
            self.send_response(reply.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_an_upload_may_take_longer_than_a_call(server, storage, monkeypatch):
    def slow_to_store(command, path):
        time.sleep(6 if command == "PUT" and path.endswith("results.json") else 0)
        return True

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
    with proxied(server, slow_to_store) as uri:
        assert started(finished_sweep(storage, "slow"), uri).close(300) is None


def test_cut_replies_repeat_nothing(server, storage):
    """The first two requests of each kind that writes reach MLflow, and their replies are lost."""
    cut = []

    def passes_reply(command, path):
        return command != "POST" or "search" in path or cut.count(path) == 2 or cut.append(path)

    sweep, client = finished_sweep(storage, "cut"), server.client()
    with proxied(server, passes_reply) as uri:
        eventually(lambda: started(sweep, uri).close(300) is None)

    assert {"create", "log-batch", "update", "set-tag"} <= {path.rpartition("/")[2] for path in cut}
    assert statuses(client, "cut") == {0: "FINISHED", 1: "FINISHED", 2: "KILLED", 3: "FAILED"}
    parent, children = runs_of(client, "cut")
    assert len(client.search_runs([parent.info.experiment_id], run_view_type=3)) == 5  # deleted ones too
    assert len(history(client, parent, "result/best/target")) == 1
    assert history(client, children[0], "head/loss") == make_trial(0).curves["head/loss"]
