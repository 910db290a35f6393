"""Keeps the secrets in URIs out of whatever is stored or shown."""

import re

_USER = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_OPTION = re.compile(
    r"([?&;][\w.-]*(?:pass|pwd|secret|token|key|sig|credential)[\w.-]*=)[^&;\s]*", re.I
)


def without_credentials(text: str) -> str:
    """Any text, less the users, passwords and tokens of the URIs in it."""
    return _SECRET_OPTION.sub(r"\1***", _USER.sub("", text))
