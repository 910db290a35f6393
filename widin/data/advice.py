"""Options that a message offers, ready to paste into a shell."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

Value = str | bool | Sequence[str] | Mapping[str, str | None] | None


def set_option(key: str, value: Value | Path) -> str:
    return f"--set {shlex.quote(f'{key}={value if isinstance(value, Path) else _as_yaml(value)}')}"


def _as_yaml(value: Value) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_yaml(name)}: {_as_yaml(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)$)[^\W\d][\w .-]*|\d+", value):
        return value
    return json.dumps(value, ensure_ascii=False)
