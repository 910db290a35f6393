"""How much of the cluster each piece of work reserves."""

from dataclasses import dataclass, field, replace

import torch

from orchestrator.runtime.capacity import Capacity
from orchestrator.runtime.gpus import gpu_device
from orchestrator.runtime.needs import Needs, require_fit_node
from orchestrator.runtime.start import collect_garbage_rarely
from orchestrator.spec.resources import ResourceSettings
from widin.core.devices import pick_device

GPU_SHARES = (1, 0.5, 0.33, 0.25)
MOST_THREADS = 8
"""More do not speed up sums on CPUs. A GPU that runs an image model gets all its cores, to decode on."""


@dataclass(frozen=True)
class Share:
    """One worker's reservation."""

    cpus: int
    gpus: float
    needs: Needs | None = field(default=None, compare=False, repr=False)

    def occupy(self) -> torch.device:
        """Called in the worker: matches its threads to its CPUs, and gives its device.

        Raises UnfitNode where its node cannot do the work.
        """
        if self.needs:
            require_fit_node(self.needs, gpu=self.gpus > 0)
        torch.set_num_threads(self.cpus)
        collect_garbage_rarely()
        return gpu_device() if self.gpus else pick_device(accelerated=False)


@dataclass(frozen=True)
class Placement:
    capacity: Capacity
    settings: ResourceSettings
    needs: Needs | None = None

    @property
    def uses_gpus(self) -> bool:
        return self.gpus(1, heavy=True) > 0

    @property
    def whole_gpus(self) -> int:
        """How many workers of one Train job can each have a GPU now. It would wait for nodes that may never come."""
        gpus = self.gpus(2, heavy=True)
        return (
            Capacity(self.capacity.nodes).slots(self.settings.cpus_per_worker or 1, gpus) if gpus >= 1 else 0
        )

    def evenly(self, jobs: int) -> int:
        """The most of these light jobs that load every GPU alike. Ray packs shares, so any more would idle some."""
        whole = self.at_once(1, heavy=True)
        shared_out = self.capacity.gpus and self.settings.gpus_per_worker is None
        return jobs - jobs % whole if shared_out and jobs > whole > 0 else jobs

    def roomier_than(self, share: Share) -> "Placement":
        """With at least twice that share of a GPU for each worker, up to a whole one."""
        gpus = min(part for part in GPU_SHARES if part >= min(1, 2 * share.gpus))
        return replace(self, settings=self.settings.with_values({"gpus_per_worker": gpus}))

    def gpus(self, workers: int, heavy: bool) -> float:
        if self.settings.gpus_per_worker is not None:
            return self.settings.gpus_per_worker
        if not self.capacity.gpus:
            return 0
        if workers == 1:
            return 1 if heavy else GPU_SHARES[-1]
        # Ranks cannot share a GPU. Light stages do well enough on CPUs; an image model does not.
        return 1 if heavy or workers <= self.capacity.gpus else 0

    def at_once(self, workers: int = 1, heavy: bool = False) -> int:
        """How many such jobs the cluster can hold."""
        return self.capacity.slots(self.settings.cpus_per_worker or 1, self.gpus(workers, heavy)) // workers

    def share(self, jobs: int, workers: int = 1, heavy: bool = False) -> Share:
        """The most CPUs a worker can have while `jobs` run side by side, or as many as fit."""
        gpus, least_cpus = self.gpus(workers, heavy), self.settings.cpus_per_worker or 1
        needed = workers * max(1, min(jobs, self.at_once(workers, heavy)))
        feeds_gpu = heavy and gpus > 0
        if feeds_gpu:  # Its cores are the same however few GPUs are busy, so the others keep theirs.
            needed = max(needed, self.capacity.slots(least_cpus, gpus))
        if gpus and self.settings.gpus_per_worker is None:
            # Ray packs shares onto one GPU, so few jobs must take larger ones to use them all.
            roomy = (part for part in GPU_SHARES if self.capacity.slots(least_cpus, part) >= needed)
            gpus = max(gpus, next(roomy, 0))
        if self.settings.cpus_per_worker:
            return Share(least_cpus, gpus, self.needs)
        most = self.capacity.largest_cpus if feeds_gpu else MOST_THREADS
        fitting = [cpus for cpus in range(2, most + 1) if self.capacity.slots(cpus, gpus) >= needed]
        return Share(max(fitting, default=1), gpus, self.needs)

    def require(self, workers: int, heavy: bool, key: str) -> None:
        """Raises InputError for a job that could never start. `key` names its worker count."""
        if workers == 1:
            key = (
                "resources.gpus_per_worker" if self.settings.gpus_per_worker else "resources.cpus_per_worker"
            )
        self.capacity.require(workers, self.settings.cpus_per_worker or 1, self.gpus(workers, heavy), key)
