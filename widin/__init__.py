"""WIDIn and its baselines in plain PyTorch.

The public interface is `load`, and the `classes`, `predict`, `predict_proba`, `is_sure` and `embed` of what it returns.
docs/storage.md links to a few more names. All else may change.
"""

import os
from typing import TYPE_CHECKING, Literal

from widin.core.errors import InputError

if TYPE_CHECKING:
    from widin.model.classifier import Classifier

__all__ = ["InputError", "load"]


def load(
    folder: str | os.PathLike[str],
    device: str | None = None,
    *,
    trust_code: bool = False,
    precision: Literal["fp32", "bf16", "int8"] | None = None,
) -> "Classifier":
    """Opens a saved classifier: a sweep's `model` folder.

    By default it runs on a GPU where there is one. `trust_code` lets an image tower run its own Python code.
    Without `precision` it computes as it did when it was scored, or in fp32 on hardware that lacks that.
    """
    from widin.model.classifier import Classifier

    return Classifier(folder, device, trust_code, precision)
