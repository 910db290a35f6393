"""How Train's workers find each other, and what they then talk through.

Train's own backend takes any GPU for one that NCCL can use. Its meeting point also listens on every interface,
without a password, and asks DNS about its clients, which a Ray on loopback must not do.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import ray
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, get_device

from orchestrator.runtime.gpus import gpu_device
from orchestrator.storage.scratch import scratch_folder


@contextmanager
def torch_config() -> Iterator[TorchConfig]:
    """For one start of a group."""
    if not ip_address(ray.util.get_node_ip_address()).is_loopback:
        yield _Config(init_method="tcp")
        return
    with scratch_folder() as folder:
        yield _Config(init_method=f"file://{folder / 'meeting'}")


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> Any:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL's fast links need a node's ranks to see each other's GPUs.

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url, size = backend_config.init_method, len(worker_group)
        if url == "tcp":
            url = worker_group.execute_single(0, _free_address)
        backend = "nccl" if all(worker_group.execute(_has_cuda)) else "gloo"
        timeout = timedelta(seconds=backend_config.timeout_s)
        joining = [
            worker_group.execute_single_async(rank, _join, backend, url, rank, size, timeout)
            for rank in range(size)
        ]
        ray.get(joining)


def _free_address() -> str:
    host = ray.util.get_node_ip_address()
    is_v6 = ip_address(host).version == 6
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as taken:
        taken.bind((host, 0))
        return f"tcp://{f'[{host}]' if is_v6 else host}:{taken.getsockname()[1]}"


def _has_cuda() -> bool:
    return bool(ray.get_gpu_ids()) and gpu_device().type == "cuda"


def _join(backend: str, url: str, rank: int, size: int, timeout: timedelta) -> None:
    if url.startswith("file:"):
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    if backend == "nccl":
        torch.cuda.set_device(get_device())
    torch.distributed.init_process_group(backend, url, timeout, world_size=size, rank=rank)
