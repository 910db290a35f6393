"""What enters a stage's id. A change here throws away the stages that users have stored."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from widin.core.settings import UNHASHED, AddedLater, Settings


def describe(value: Any) -> Any:
    """An input as JSON for hashing. Whatever has contents enters by their digest."""
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if isinstance(value, Settings):
        return _hashed_fields(value)
    if isinstance(value, Tensor):
        content = value.detach().cpu().contiguous().numpy()
        return [str(value.dtype), list(value.shape), hashlib.sha256(content.data).hexdigest()]
    if isinstance(value, Mapping):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    return value


def _hashed_fields(settings: Settings) -> dict[str, Any]:
    fields = {}
    for name, dumped in settings.model_dump(mode="json").items():
        value = getattr(settings, name)
        if name not in UNHASHED and AddedLater(value) not in type(settings).model_fields[name].metadata:
            fields[name] = _hashed_fields(value) if isinstance(value, Settings) else dumped
    return fields
