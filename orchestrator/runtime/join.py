"""Joining a cluster that is already running."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray
from ray.exceptions import AuthenticationError

from orchestrator.runtime.overrides import environment
from orchestrator.runtime.ray_internals import head_address, reread_token
from widin.core.errors import InputError

CONNECT_SECONDS = 5
ADDRESS_ADVICE = "Give the head's HOST:PORT, whose port is usually 6379, on a machine of the cluster."


@contextmanager
def joined(address: str, worker_settings: dict[str, str]) -> Iterator[None]:
    head = _reachable_head(address)
    reread_token()
    try:
        _join(head, worker_settings)
        yield
    finally:
        ray.shutdown()


def _reachable_head(address: str) -> str:
    """Ray itself would go on trying a dead address for minutes."""
    if "://" in address:
        raise InputError(
            f"Cannot join Ray at {address}. {ADDRESS_ADVICE} From elsewhere, use "
            "`ray job submit --address http://HEAD:8265 -- widin-orch sweep ...`."
        )
    try:
        head = head_address(address)
        host, _, port = head.rpartition(":")
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS) as connection:
            connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            with suppress(ConnectionResetError):
                if connection.recv(5) == b"HTTP/":
                    raise ValueError("a web server, perhaps Ray's dashboard, answers there")
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot reach Ray at {address}: {error}. {ADDRESS_ADVICE} "
            "To run on this machine alone, leave out --address and unset RAY_ADDRESS."
        ) from error
    return head


def _join(head: str, worker_settings: dict[str, str]) -> None:
    # Ray refuses a variable that both the job and its driver set.
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    taken = (job.get("runtime_env") or {}).get("env_vars") or {}
    # Without the address, Train's helpers pick any Ray that runs on their machine.
    wanted = worker_settings | {"RAY_ADDRESS": head}
    variables = {name: value for name, value in wanted.items() if name not in taken}
    try:
        with environment(RAY_gcs_server_port_wait_time_s="1"):  # one attempt: something answers there
            ray.init(address=head, runtime_env={"env_vars": variables})
    except AuthenticationError as error:
        raise InputError(
            f"Ray at {head} needs its token, and this machine has none or another. Put the cluster's token "
            "in RAY_AUTH_TOKEN, or in a file that RAY_AUTH_TOKEN_PATH names. "
            "For a cluster without authentication, set RAY_AUTH_MODE=disabled."
        ) from error
    except (ConnectionError, RuntimeError) as error:
        raise InputError(f"Cannot join Ray at {head}: {error.__cause__ or error} {ADDRESS_ADVICE}") from error
