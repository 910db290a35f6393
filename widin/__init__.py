"""WIDIn and its baselines in plain PyTorch.

The public interface is `load`, and the `predict` method and `classes` of what it returns. All else may change.
"""

import os
from typing import TYPE_CHECKING

from widin.core.errors import InputError

if TYPE_CHECKING:
    from widin.model.classifier import Classifier

__all__ = ["InputError", "load"]


def load(
    folder: str | os.PathLike[str], device: str | None = None, *, trust_code: bool = False
) -> "Classifier":
    """Opens a saved classifier: a sweep's `model` folder.

    By default it runs on a GPU where there is one. `trust_code` lets an image tower run its own Python code.
    """
    from widin.model.classifier import Classifier

    return Classifier(folder, device, trust_code)
