"""A selection rule is a choice of images, and whether classes count equally."""

from typing import Literal, NamedTuple


class Rule(NamedTuple):
    images: Literal["validation", "restyled", "folds", "held out", "targets"]
    balanced: bool = False
    by_loss: bool = False
    """The objective is minus the cross-entropy, and not the accuracy."""


RULES = {
    "source_val": Rule("validation"),
    "source_val_loss": Rule("validation", by_loss=True),
    "shifted_val": Rule("restyled"),
    "cross_val": Rule("folds"),
    "balanced_cross_val": Rule("folds", balanced=True),
    "balanced_val": Rule("validation", balanced=True),
    "balanced_shifted_val": Rule("restyled", balanced=True),
    "held_out_source": Rule("held out"),
    "balanced_held_out_source": Rule("held out", balanced=True),
    "oracle": Rule("targets"),
}
"""As `search.select` names them."""


def name_of(rule: Rule) -> str | None:
    return next((name for name, named in RULES.items() if named == rule), None)
