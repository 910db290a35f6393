import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from orchestrator.storage.place import Place
from orchestrator.tracking.ui import serve
from tests.support.browser import browser_page
from tests.support.sweeps import finished_sweep, make_trial
from widin.core.errors import InputError

SERVE = """
import signal, sys
from orchestrator.storage.place import Place
from orchestrator.tracking.ui import serve
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
try:
    serve(Place.parse(sys.argv[1]), 0, lambda url: print(url, flush=True))
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_a_port_in_use_is_bad_input(tmp_path):
    storage = Place.parse(tmp_path)
    finished_sweep(storage)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*--port"):
        serve(storage, taken.getsockname()[1], print)


def test_a_storage_without_sweeps_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="--storage"):
        serve(Place.parse(tmp_path / "rnus"), 0, print)
    assert not (tmp_path / "rnus").exists()


@pytest.mark.slow
def test_the_ui_opens_a_read_only_storage_on_the_latest_sweep_and_stops_cleanly(storage, monkeypatch):
    finished_sweep(storage, "latest")
    finished_sweep(storage, "older", [make_trial(0)])
    monkeypatch.setenv("XDG_CACHE_HOME", str(storage.local.parent / "cache"))
    for path in (storage.local, *storage.local.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    # Root may write anywhere, unless it gives that up.
    obeying = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*obeying, sys.executable, "-c", SERVE, str(storage)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            with browser_page() as page:
                page.goto(url)
                page.get_by_role("columnheader", name="head.lr").first.wait_for()
                page.locator(".ag-row").get_by_role("link", name="trial-003 (failed)").wait_for()
                assistant = url.partition("#")[0] + "ajax-api/3.0/mlflow/assistant/config"
                assert page.request.get(assistant).status == 403
                page.locator(".ag-row").get_by_role("link", name="latest").click()
                page.get_by_text("Its accuracy is").first.wait_for()
                page.goto(url.partition("#")[0] + "#/experiments")
                page.get_by_role("link", name="older").first.click()
                page.locator(".ag-row").get_by_role("link", name="older").wait_for()
            server = psutil.Process(process.pid)
            listening = {c.laddr.ip for c in server.net_connections() if c.status == psutil.CONN_LISTEN}
            assert (listening, server.children()) == ({"127.0.0.1"}, [])
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, output, errors) == (130, "", "")
