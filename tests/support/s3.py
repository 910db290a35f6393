"""A real S3 server (SeaweedFS) on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyarrow import fs

from orchestrator.runtime.overrides import environment
from orchestrator.storage.place import Place

BUCKET = "widin"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@dataclass(frozen=True)
class S3Server:
    port: int
    env: dict[str, str]
    """The keys, for other processes. This process has them while the server runs."""

    def uri(self, folder="runs"):
        """With an endpoint and a region in it, the client looks nothing up."""
        return f"s3://{BUCKET}/{folder}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"


@contextmanager
def s3_server():
    weed = shutil.which("weed")
    if weed is None:
        pytest.skip("SeaweedFS is not on PATH: run .ci/tools")
    env = {
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
    server = S3Server(ports["s3.port"], env)
    with tempfile.TemporaryDirectory(prefix="weed-") as folder, environment(**env, AWS_SESSION_TOKEN=None):
        log = Path(folder, "log")
        command = [
            *(weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=1s"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=64", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=folder, env=os.environ | {"TMPDIR": folder}, stdout=output, stderr=output
            )
        try:
            _make_bucket(server, process, log)
            yield server
        finally:
            process.kill()
            process.wait()


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def _make_bucket(server, process, log):
    client, _ = fs.FileSystem.from_uri(server.uri() + "&allow_bucket_creation=true")
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", server.port)).close()
            client.create_dir(BUCKET)
            with client.open_output_stream(f"{BUCKET}/ready") as stream:
                stream.write(b"ready")
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def storage(request, tmp_path):
    """An empty storage of each kind. Import `s3` along with it."""
    if request.param == "disk":
        return Place.parse(tmp_path / "runs")
    return Place.parse(request.getfixturevalue("s3").uri(secrets.token_hex(4)))
