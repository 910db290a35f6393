"""A real S3 server (SeaweedFS) on loopback, and a relay that makes it seem far away."""

import os
import re
import secrets
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pyarrow import fs

from orchestrator.runtime.overrides import environment

PROGRAM, BUCKET = "weed", "widin"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
REQUEST = re.compile(rb"((?:GET|HEAD|PUT|POST|DELETE) \S+) HTTP/1\.1\r\n")
SLOW_DOWN = (
    b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 36\r\n\r\n"
    b"<Error><Code>SlowDown</Code></Error>"
)


@dataclass(frozen=True)
class S3Server:
    port: int
    env: dict[str, str]
    """The keys, for other processes. This process has them while the server runs."""

    def uri(self, folder: str = "runs") -> str:
        """With an endpoint and a region in it, the client looks nothing up."""
        return f"s3://{BUCKET}/{folder}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"


@contextmanager
def running_s3() -> Iterator[S3Server]:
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
            *(PROGRAM, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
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


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def _make_bucket(server: S3Server, process: subprocess.Popen[bytes], log: Path) -> None:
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


@contextmanager
def relayed(
    server: S3Server, latency: float, throttles: Callable[[str], bool] = lambda request: False
) -> Iterator[tuple[S3Server, list[str]]]:
    """The server with `latency` seconds added to each round trip, and the requests that it gets that way.

    A request that it `throttles` gets status 503.
    """
    requests: list[str] = []

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.answered = True
            with socket.create_connection(("127.0.0.1", server.port)) as far:
                for end in (far, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.relay_answers, args=(far,), daemon=True).start()
                with suppress(OSError):
                    self.relay_requests(far)
                    far.shutdown(socket.SHUT_RDWR)

        def relay_requests(self, far: socket.socket) -> None:
            while sent := self.request.recv(2**20):
                if self.answered:
                    self.answered = False
                    time.sleep(latency)
                if request := REQUEST.match(sent):
                    requests.append(request[1].decode())
                    if throttles(requests[-1]):
                        self.request.sendall(SLOW_DOWN)
                        while self.request.recv(2**20):
                            pass
                        return
                far.sendall(sent)

        def relay_answers(self, far: socket.socket) -> None:
            with suppress(OSError):
                while answer := far.recv(2**20):
                    self.answered = True
                    self.request.sendall(answer)
                self.request.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Relay(("127.0.0.1", 0), Connection) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield replace(server, port=relay.server_address[1]), requests
        finally:
            relay.shutdown()
