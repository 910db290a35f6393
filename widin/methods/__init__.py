"""The table of methods. A new method is one file and one entry here."""

from widin.core.errors import suggest
from widin.methods import (
    calip,
    class_means,
    coral,
    cosine_probe,
    crt,
    global_direction,
    group_dro,
    lads,
    linear_probe,
    lws,
    mlp,
    ncm,
    supervised,
    tau_norm,
    tip_adapter,
    tip_adapter_f,
    tsc,
    vl_ltr,
    widin,
    wise,
    zero_shot,
    zero_shot_domains,
)
from widin.methods.base import Method
from widin.methods.plugged import plugged
from widin.plugins.loading import LOADED, entry_point_names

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
    "coral": coral.METHOD,
    "group_dro": group_dro.METHOD,
    "ncm": ncm.METHOD,
    "crt": crt.METHOD,
    "tau_norm": tau_norm.METHOD,
    "lws": lws.METHOD,
    "tsc": tsc.METHOD,
    "vl_ltr": vl_ltr.METHOD,
    "calip": calip.METHOD,
}


def method_named(name: str) -> Method:
    """One of the table's, or a plug-in of the spec in hand."""
    return METHODS.get(name) or plugged(LOADED[name])


def known_method(name: str) -> str:
    """Validates a name."""
    if name not in METHODS and name not in LOADED:
        advice = suggest(name, [*METHODS, *entry_point_names()])
        if "." in name:
            advice = f"Name a method of your own as {name}:METHOD."
        raise ValueError(f"there is no method '{name}'. {advice}")
    return name
