"""Cells that a spreadsheet shows and does not run."""

import re

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def as_text(cell: object) -> str:
    """Puts an apostrophe before whatever a spreadsheet would take for a formula. Numbers stay numbers."""
    text = str(cell)
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
