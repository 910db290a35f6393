"""Checks, before any work, that the storage and the data can be used from wherever work will run."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import StorageError
from orchestrator.storage.place import Place
from widin.core.errors import InputError

ANSWER_SECONDS = 120
SHARE_STORAGE = (
    "Give --storage a folder that every node mounts at the same path and can write, or an s3:// URI "
    "with credentials in every node's environment."
)
SHARE_DATA = "Mount the data, and any model folder, at the same path on every node."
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
        probe.write("probe")
        probe.remove()
    except (StorageError, OSError) as error:
        raise InputError(
            f"The storage {storage} cannot be written: {error.__cause__ or error}. "
            "Give --storage a folder or a bucket that you can write."
        ) from error


def check_nodes(storage: Place, files: Sequence[Path]) -> None:
    """Asks each live node. Nodes that an autoscaler adds later are not asked."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"]]
    paths = [path.absolute() for path in files]
    token = uuid.uuid4().hex
    probe = storage / f".probe-{token}"
    (probe / "token").write(token)
    look = ray.remote(num_cpus=0, max_retries=0)(_look)
    lines: list[str] = []
    fixes: list[str] = []
    try:
        answers = [
            look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(probe, token, paths if _computes(node) else [])
            for node in nodes
        ]
        ray.wait(answers, num_returns=len(answers), timeout=ANSWER_SECONDS)
        for node, answer in zip(nodes, answers, strict=True):
            try:
                faults = ray.get(answer, timeout=1)
            except ray.exceptions.GetTimeoutError:
                faults = {INSTALL: f"did not answer in {ANSWER_SECONDS} s"}
            except ray.exceptions.RayError as error:
                if not any(now["Alive"] for now in ray.nodes() if now["NodeID"] == node["NodeID"]):
                    continue  # Pre-empted meanwhile, so no work will go there.
                faults = {INSTALL: f"could not run the check: {str(error).strip().splitlines()[-1]}"}
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:8]})"
            lines += [f"  {name} {fault}" for fault in faults.values()]
            fixes += faults
    finally:
        with suppress(StorageError):
            probe.remove()
    if lines:
        raise InputError("\n".join(["Some nodes cannot do the work:", *lines, *dict.fromkeys(fixes)]))


def _computes(node: dict[str, Any]) -> bool:
    """A node with no CPU or GPU reads no data, but may host a trial that only waits for its workers."""
    return bool({"CPU", "GPU"} & node["Resources"].keys())


def _look(probe: Place, token: str, files: list[Path]) -> dict[str, str]:
    """What is wrong on this node, by its fix."""
    faults = {}
    try:
        if (probe / "token").read().decode() != token:
            raise FileNotFoundError
        (probe / uuid.uuid4().hex).write(token)
    except FileNotFoundError:
        faults[SHARE_STORAGE] = f"does not see what the driver wrote in {probe.root}"
    except StorageError as error:
        faults[SHARE_STORAGE] = f"cannot use the storage: {error}"
    if unseen := [path for path in files if not os.access(path, os.R_OK)]:
        faults[SHARE_DATA] = f"cannot read {len(unseen)} of the {len(files)} files tried, such as {unseen[0]}"
    return faults
