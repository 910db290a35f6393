"""What a node must have to do a sweep's work. Preflight asks the nodes that are up, and workers ask their own."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import StorageError
from orchestrator.storage.place import Place
from widin.core.errors import InputError

if TYPE_CHECKING:
    from orchestrator.spec.plan import Plan
    from widin.encoders.files import Files

SHARE_STORAGE = (
    "Give --storage a folder that every node mounts at the same path and can write, or an s3:// URI "
    "with credentials in every node's environment."
)
SHARE_DATA = "Mount the data, and any model folder, at the same path on every node."
SHARE_MODELS = (
    "Let every node reach the Hugging Face hub, or give it a cache (HF_HOME) that holds the models."
)
MEND_GPU = (
    "Mend the GPU's driver or torch there, or keep off the GPUs with --set resources.gpus_per_worker=0."
)


class UnfitNode(StorageError):
    """Work came to a node that cannot do it. Like a storage's error, it stops the sweep and fails no trial."""


@dataclass(frozen=True)
class Needs:
    storage: Place
    written: Place
    """Something that the driver has written in the storage."""
    files: tuple[Path, ...]
    """A sample of the data, and of each local model."""
    hub_models: tuple["Files", ...]
    driver_node: str

    @classmethod
    def of(cls, plan: "Plan", storage: Place) -> "Needs":
        """Called in the driver."""
        import ray

        index, models = plan.index, plan.model_files
        parts = [plan.task.train, *(index.select(domain, "test") for domain in index.domains)]
        images = [file for part in parts if len(part) for file in part.take([0, len(part) - 1]).files()]
        local = [Path(files.location, name) for files in models if not files.revision for name in files.names]
        descriptions = {file for recipe in plan.recipes if (file := recipe.prompts.descriptions)}
        sweep = storage / "sweeps" / plan.spec.name
        return cls(
            storage,
            sweep if sweep.exists() else storage,
            tuple(path.absolute() for path in (*images, *local, *descriptions)),
            tuple(files for files in models if files.revision),
            ray.get_runtime_context().get_node_id(),
        )


@cache  # once a process, unless it raises
def require_fit_node(needs: Needs, gpu: bool) -> None:
    """Called in a worker, whose node may have joined after preflight. Raises UnfitNode."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    if here == needs.driver_node:
        return
    faults = faults_here(needs.storage, needs.written, needs.files, gpu)
    try:
        for files in needs.hub_models:
            files.folder()
    except InputError as error:
        faults[SHARE_MODELS] = f"cannot get a model: {error}"
    if faults:
        name = next(node_name(node) for node in ray.nodes() if node["NodeID"] == here)
        lines = [f"  {name} {fault}" for fault in faults.values()]
        advice = "No trial was failed for it. Mend or remove the node, and run the same command again."
        raise UnfitNode("\n".join(["A node cannot do the work:", *lines, *faults, advice]))


def faults_here(storage: Place, written: Place, files: Sequence[Path], gpu: bool) -> dict[str, str]:
    """What is wrong on this node, by its fix."""
    faults = {}
    try:
        if written.exists():
            (probe := storage / f".probe-{uuid.uuid4().hex}").write("probe", replace=False)
            probe.read()
            probe.remove()
        else:
            faults[SHARE_STORAGE] = f"does not see what the driver wrote in {storage}"
    except (StorageError, OSError) as error:
        faults[SHARE_STORAGE] = f"cannot use the storage: {error}"
    if unseen := [path for path in files if not os.access(path, os.R_OK)]:
        faults[SHARE_DATA] = f"cannot read {len(unseen)} of the {len(files)} files tried, such as {unseen[0]}"
    if gpu:
        from orchestrator.runtime.gpus import why_unusable  # Only a GPU's node waits for torch to import.

        if cause := why_unusable():
            faults[MEND_GPU] = f"has a GPU that cannot be used: {cause}"
    return faults


def node_name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:8]})"
