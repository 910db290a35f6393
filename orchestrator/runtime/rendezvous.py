"""How Train's workers find each other on a Ray that listens on loopback.

PyTorch's usual meeting point listens on every interface, without a password, and asks DNS about its clients.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)

from orchestrator.storage.scratch import scratch_folder


@contextmanager
def torch_config(gpus: bool) -> Iterator[TorchConfig]:
    """For one start of a group."""
    if not ip_address(ray.util.get_node_ip_address()).is_loopback:
        yield TorchConfig()
        return
    with scratch_folder() as folder:
        yield _ByFile(backend="nccl" if gpus else "gloo", init_method=f"file://{folder / 'meeting'}")


@dataclass
class _ByFile(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _LoopbackBackend


class _LoopbackBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config, rank, size)
                for rank in range(size)
            ]
        )


def _join(config: TorchConfig, rank: int, size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    _set_torch_distributed_env_vars()
    _setup_torch_process_group(str(config.backend), rank, size, config.init_method, config.timeout_s)
