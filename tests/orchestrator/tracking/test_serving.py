"""The logged model behind a real `mlflow models serve`, on loopback."""

import base64
import http.client
import io
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from PIL import Image

import widin
from orchestrator.tracking.model_package import package_model
from tests.support.mlflow_runs import eventually
from tests.support.mlflow_server import free_port

pytestmark = [pytest.mark.slow, pytest.mark.long]

SPARE_BYTES = 10**9
"""What the server may take, beyond what it has once it has answered a request."""


def request(port, path, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        try:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})
        except (BrokenPipeError, ConnectionResetError):
            pass  # It has answered before the end of the request.
        except ConnectionRefusedError:
            return None, ""
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


@pytest.fixture(scope="module")
def package(workshop, tmp_path_factory):
    package_model(workshop.saved_model, folder := tmp_path_factory.mktemp("served") / "model", "run")
    return folder


@pytest.fixture(scope="module")
def post(package):
    port, programs = free_port(), Path(sys.executable).parent
    command = [programs / "mlflow", "models", "serve", "-m", package, "--env-manager", "local"]
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "MLFLOW_MODEL_CATALOG_URI": ""}
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        cwd=package.parent,
        env=environment,
        start_new_session=True,
    ) as server:
        try:
            eventually(lambda: server.poll() is not None or request(port, "/ping")[0] == 200)
            request(port, "/invocations", (package / "serving_input_example.json").read_bytes())
            for process in (
                psutil.Process(server.pid).children(recursive=True) if sys.platform == "linux" else ()
            ):
                process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
            yield lambda body: request(port, "/invocations", body)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def files(workshop):
    return [workshop.data / "photo" / name / "0.png" for name in ("tench", "ostrich")]


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_each_json_form_gives_the_saved_models_answers(post, workshop, files, prefix):
    images = [prefix + base64.b64encode(file.read_bytes()).decode() for file in files]
    expected = [
        {"label": label, "score": pytest.approx(score, abs=1e-5)}
        for label, score in widin.load(workshop.saved_model, "cpu").predict(files)
    ]
    for body in (
        {"inputs": images},
        {"inputs": {"image": images}},
        {"instances": images},
        {"instances": [{"image": one} for one in images]},
        {"dataframe_records": [{"image": one} for one in images]},
        {"dataframe_split": {"columns": ["image"], "data": [[one] for one in images]}},
    ):
        status, reply = post(body)
        assert (status, json.loads(reply)) == (200, {"predictions": expected}), list(body)


def test_the_input_example_works_and_params_add_columns(post, package):
    example = json.loads((package / "serving_input_example.json").read_text())
    (answer,) = json.loads(post(example | {"params": {"top": 2, "sure": True}})[1])["predictions"]
    assert list(answer) == ["label", "score", "label_2", "score_2", "sure"]


def test_bad_input_gets_a_short_refusal_and_no_path_is_read(post, files):
    no_image = base64.b64encode(b"text " * 20_000).decode()
    for image in (str(files[0]), files[0].as_uri(), no_image, "?" * 60_000, "", 7, None):
        for body in ({"inputs": [image]}, {"dataframe_records": [{"image": image}]}):
            status, reply = post(body)
            assert (status, len(reply) < 600) == (400, True), reply[:600]
    assert post({"inputs": [str(files[0])]}) == post({"inputs": [str(files[0].with_name("9.absent"))]})


def encoded(picture, kind="PNG"):
    picture.save(file := io.BytesIO(), kind)
    return base64.b64encode(file.getvalue()).decode()


def test_what_is_over_a_limit_or_broken_is_refused_in_a_few_words(post):
    small, vast = encoded(Image.new("RGB", (8, 8))), encoded(Image.new("1", (8000, 8000)))
    for body, reason in (
        (b" " * 200_000_000, "100,000,000 bytes"),
        ((b" " * 10**6 for _ in range(200)), "100,000,000 bytes"),
        (b'{"inputs": ["' + b"A" * 50_000_000, "Send JSON like"),
        ({"inputs": ["A" * 50_000_000]}, "Cannot read image 0"),
        ({"inputs": [small], "params": {"top": "A" * 10**6}}, "Invalid parameters"),
        (b'{"inputs": [' + b"[]," * 30_000_000 + b"[]]}", "1,024 images"),
        ({"inputs": [small] * 1025}, "1,024 images"),
        ({"inputs": [vast] * 16}, "1,000,000,000 pixels"),
    ):
        status, reply = post(body)
        assert (status, reason in reply, len(reply) < 600) == (400, True, True), reply[:600]


def test_a_request_near_the_limits_is_answered(post):
    large = encoded(Image.new("RGB", (6000, 4000)), "BMP")
    status, reply = post({"inputs": [large, *[encoded(Image.new("RGB", (8, 8)))] * 1023]})
    assert (status, len(large) > 95_000_000, reply.count("label")) == (200, True, 1024)
