"""The `resources` section of a spec."""

from pydantic import NonNegativeFloat, PositiveInt

from widin.core.settings import Settings


class ResourceSettings(Settings):
    cpus_per_worker: PositiveInt | None = None
    """By default, the cluster's CPUs shared out among whatever runs at once."""
    gpus_per_worker: NonNegativeFloat | None = None
    """0 keeps off the GPUs. By default at least a quarter for a trial, and one for a rank or an image model."""
    checkpoint_seconds: NonNegativeFloat = 60
    """The least time between a stage's checkpoints."""
