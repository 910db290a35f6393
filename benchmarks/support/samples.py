"""Runs on the real samples in WIDIN_TEST_DATA. They are kept in ./runs, so a second call trains nothing."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orchestrator

RUNS, DATA = Path("runs"), Path(os.environ.get("WIDIN_TEST_DATA", "")).absolute()
PACS = {"root": DATA / "pacs", "source": "photo"}
SHIFTS = {
    name: (DATA / "shifts" / name, source)
    for name, source in (("plant_leaves", "lab"), ("blood_cells", "barcelona"), ("fruit", "studio"))
}
"""Each set's folder, and its source domain."""
SMALL_TOWERS = {"image": "hf:facebook/dinov2-small", "text": "hf:sentence-transformers/all-MiniLM-L6-v2"}


def rows_of(name: str, spec: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The comparison of WIDIn at its paper's settings, after a linear alignment, over three seeds."""
    whole = {"extends": "shared/widin", "name": name, "align": {"mode": "linear"}, **spec}
    results = orchestrator.run_sweep(whole, storage=RUNS, tracking_uri="none", search=False).results
    assert results is not None
    return dict(results["methods"])


def figure(row: Mapping[str, Any], role: str) -> str | None:
    return None if row[role] is None else f"{row[role]:.1f} ± {row[f'{role}_std']:.1f}"
