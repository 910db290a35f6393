"""Fixtures for a real S3 server on loopback."""

import secrets
import shutil
from contextlib import contextmanager

import pytest

from benchmarks.support.s3_server import PROGRAM, free_ports, relayed, running_s3
from orchestrator.storage.place import Place

__all__ = ["counted", "free_ports", "s3", "s3_server", "storage"]


@contextmanager
def s3_server():
    if shutil.which(PROGRAM) is None:
        pytest.skip("SeaweedFS is not on PATH: run .ci/tools")
    with running_s3() as server:
        yield server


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


@pytest.fixture
def counted(s3):
    """An empty storage on S3, and the list of the requests made of it."""
    with relayed(s3, latency=0) as (server, requests):
        yield Place.parse(server.uri(secrets.token_hex(4))), requests
