"""Checks, before any work, that the storage and the data can be used from wherever work will run."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import StorageError
from orchestrator.runtime.needs import SHARE_STORAGE, faults_here, node_name
from orchestrator.storage.place import Place
from widin.core.errors import InputError

ANSWER_SECONDS = 120
INSTALL = "Install the same widin-orch on every node, and see that none is overloaded or has a hung mount."


def check_storage(storage: Place) -> None:
    """Needs no Ray."""
    if storage.local and "working_dir_files" in storage.local.parts:
        raise InputError(
            f"The storage {storage} is inside the Ray job's temporary folder, which is deleted with "
            f"the job. {SHARE_STORAGE}"
        )
    probe = storage / f".probe-{uuid.uuid4().hex}"
    try:
        # A stage's manifest and the lease are written only where there is none, which some disks cannot do.
        probe.write("probe", replace=False)
        probe.discard()
    except (StorageError, OSError) as error:
        raise InputError(
            f"The storage {storage} cannot be written: {error.__cause__ or error}. "
            "Give --storage a folder or a bucket that you can write."
        ) from error


def check_nodes(storage: Place, files: Sequence[Path], gpus: bool = False) -> set[str]:
    """Asks each live node, about its GPUs too if `gpus`. Gives the names of the devices that those are."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]
    paths = [path.absolute() for path in files]
    probe = storage / f".probe-{uuid.uuid4().hex}"
    probe.write("probe")
    lines: list[str] = []
    fixes: list[str] = []
    devices: set[str] = set()
    try:
        answers = [_ask(node, storage, probe, paths, gpus) for node in nodes]
        ray.wait(answers, num_returns=len(answers), timeout=ANSWER_SECONDS)
        for node, answer in zip(nodes, answers, strict=True):
            try:
                faults, its_devices = ray.get(answer, timeout=1)
                devices |= its_devices
            except ray.exceptions.GetTimeoutError:
                faults = {INSTALL: f"did not answer in {ANSWER_SECONDS} s"}
            except ray.exceptions.RayError as error:
                if not any(now["Alive"] for now in ray.nodes() if now["NodeID"] == node["NodeID"]):
                    continue  # Pre-empted meanwhile, so no work will go there.
                faults = {INSTALL: f"could not run the check: {str(error).strip().splitlines()[-1]}"}
            lines += [f"  {node_name(node)} {fault}" for fault in faults.values()]
            fixes += faults
    finally:
        with suppress(StorageError):
            probe.remove()
    if lines:
        raise InputError("\n".join(["Some nodes cannot do the work:", *lines, *dict.fromkeys(fixes)]))
    return devices


def _ask(node: dict[str, Any], storage: Place, probe: Place, files: list[Path], gpus: bool) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    gpu = gpus and "GPU" in node["Resources"]
    # A node with no CPU or GPU reads no data, but may host a trial that only waits for its workers.
    computes = bool({"CPU", "GPU"} & node["Resources"].keys())
    # Other jobs may hold the GPUs, so it looks at them without reserving one, from a process that then ends.
    seeing_gpus = {"max_calls": 1, "runtime_env": {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}}
    options: dict[str, Any] = seeing_gpus if gpu else {}
    look = ray.remote(num_cpus=0, max_retries=0, **options)(_look)
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return look.options(scheduling_strategy=there).remote(storage, probe, files if computes else [], gpu)


def _look(storage: Place, probe: Place, files: list[Path], gpu: bool) -> tuple[dict[str, str], set[str]]:
    faults = faults_here(storage, probe, files, gpu)
    if not gpu:
        return faults, set()
    from orchestrator.runtime.gpus import device_name

    return faults, {device_name()}
