"""What `search.balance` makes of a spec whose classes turn out to be imbalanced."""

from collections.abc import Sequence

from orchestrator.spec.schema import Spec
from widin.core.settings import assign, section_at
from widin.data import Index
from widin.evaluation.imbalance import class_extremes
from widin.fitting.lab import Task
from widin.methods.ensemble import Ensemble
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.rules import RULES, name_of

ADJUSTMENT = "loss.logit_adjustment"
KEYS = ("search.select", ADJUSTMENT, f"search.space.{ADJUSTMENT}")
"""Those that it may change."""


def for_imbalance(spec: Spec, variants: Sequence[EnsembleSettings], index: Index) -> Spec | None:
    """The spec with a balanced rule and a searched logit adjustment. None where there is nothing to change."""
    rule = name_of(RULES[spec.search.select]._replace(balanced=True))
    wanted = spec.search.balance and rule not in (None, spec.search.select)
    if not (wanted and class_extremes(index.of_sources("train"))):
        return None
    tree = spec.model_dump(mode="json", exclude_unset=True)
    assign(tree, "search.select", rule)
    if "logit_adjustment" in spec.loss.model_fields_set or ADJUSTMENT in spec.search.space:
        return spec.rebuilt(tree)
    assign(tree, ADJUSTMENT, 1.0)
    readers = (variant for variant in variants if ADJUSTMENT in Ensemble(variant, Task()).model.depends_on)
    reading = dict.fromkeys(variant.method for variant in readers)
    if spec.search.space and reading:
        when = {"when": {"method": [*reading]}} if "method" in spec.search.space else {}
        kind = {"grid": [0.5, 1.0, 1.5]} if spec.search.sampler == "grid" else {"uniform": [0.5, 1.5]}
        section_at(tree, ["search", "space"])[ADJUSTMENT] = kind | when
    return spec.rebuilt(tree)
