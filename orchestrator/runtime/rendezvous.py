"""How Train's workers find each other, and what they then talk through.

Train's own backend takes any GPU for one that NCCL can use. Its meeting point also listens on every interface,
without a password, and asks DNS about its clients, which a Ray on loopback must not do.
Train's controller imports this file, and starts sooner without torch.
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
from ray.exceptions import RayTaskError
from ray.train.backend import Backend, BackendConfig

from orchestrator.errors import one_line
from orchestrator.runtime.needs import UnfitNode
from orchestrator.storage.scratch import scratch_folder

MEETING_SECONDS = 60
GROUP_TIMEOUT = timedelta(minutes=30)
NETWORK_ADVICE = (
    "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME on every node to the interface that joins the nodes, open the "
    "ports between them, and give containers shared memory. With NCCL_DEBUG=INFO, Ray's log says more."
)


@contextmanager
def torch_config() -> Iterator[BackendConfig]:
    """For one start of a group."""
    if not ip_address(ray.util.get_node_ip_address()).is_loopback:
        yield _Config(init_method="tcp")
        return
    with scratch_folder() as folder:
        yield _Config(init_method=f"file://{folder / 'meeting'}")


@dataclass
class _Config(BackendConfig):
    init_method: str
    meeting_seconds: float = MEETING_SECONDS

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
        joining = [
            worker_group.execute_single_async(rank, _join, backend, url, rank, size) for rank in range(size)
        ]
        # The group's own timeout must allow for a long stage, and does not cover all of NCCL's start.
        done, late = ray.wait(joining, num_returns=size, timeout=backend_config.meeting_seconds)
        faults = [f"{len(late)} gave no answer in {backend_config.meeting_seconds:g} s"] * bool(late)
        for joined in done:
            try:
                ray.get(joined)  # A death is no fault of the network, and passes through.
            except RayTaskError as error:
                faults.insert(0, one_line(str(error.cause)))
        if faults:
            raise UnfitNode(
                f"The {size} workers cannot reach each other over {backend}: {faults[0]}\n{NETWORK_ADVICE}"
            )


def _free_address() -> str:
    host = ray.util.get_node_ip_address()
    is_v6 = ip_address(host).version == 6
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as taken:
        taken.bind((host, 0))
        return f"tcp://{f'[{host}]' if is_v6 else host}:{taken.getsockname()[1]}"


def _has_cuda() -> bool:
    from orchestrator.runtime.gpus import gpu_device

    return bool(ray.get_gpu_ids()) and gpu_device().type == "cuda"


def _join(backend: str, url: str, rank: int, size: int) -> None:
    import torch
    from ray.train.torch import get_device

    if url.startswith("file:"):
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    if backend == "nccl":
        torch.cuda.set_device(get_device())
    torch.distributed.init_process_group(backend, url, GROUP_TIMEOUT, world_size=size, rank=rank)
    present = torch.ones(1, device=get_device() if backend == "nccl" else None)
    torch.distributed.all_reduce(present)
    if present.item() != size:
        raise RuntimeError(f"their sum of ones is {present.item():g}")
