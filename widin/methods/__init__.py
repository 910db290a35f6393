"""The table of methods. A new method is one file and one entry here."""

from widin.methods import (
    class_means,
    cosine_probe,
    global_direction,
    lads,
    linear_probe,
    mlp,
    supervised,
    tip_adapter,
    tip_adapter_f,
    widin,
    wise,
    zero_shot,
    zero_shot_domains,
)
from widin.methods.base import Method

METHODS: dict[str, Method] = {
    "widin": widin.METHOD,
    "zero_shot": zero_shot.METHOD,
    "zero_shot_domains": zero_shot_domains.METHOD,
    "linear_probe": linear_probe.METHOD,
    "cosine_probe": cosine_probe.METHOD,
    "class_means": class_means.METHOD,
    "mlp": mlp.METHOD,
    "wise": wise.METHOD,
    "global_direction": global_direction.METHOD,
    "lads": lads.METHOD,
    "tip_adapter": tip_adapter.METHOD,
    "tip_adapter_f": tip_adapter_f.METHOD,
    "supervised": supervised.METHOD,
}
