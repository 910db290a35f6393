"""Everything about running many trainings.

The public interface is the command line and the names in `__all__`, which docs/python.md describes. All else may
change. The functions import what they need when they are called, so that importing this is instant.
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.errors import StorageError, SweepFailed
from orchestrator.runtime.caller import process_kept
from widin.core.errors import InputError

if TYPE_CHECKING:
    from orchestrator.study.opened import Study
    from orchestrator.sweep.opened import Sweep

__all__ = ["InputError", "StorageError", "SweepFailed", "open_study", "open_sweep", "run_study", "run_sweep"]


def run_sweep(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    trials: int | None = None,
    storage: str | os.PathLike[str] = "runs",
    address: str | None = None,
    tracking_uri: str | None = None,
    search: bool = True,
) -> "Sweep":
    """Starts, resumes or extends a sweep, as `widin-orch sweep` does. Without `search` it is `widin-orch run`.

    `spec` is a file, the name of a bundled spec, or a dictionary. `overrides` are as `--set`: either
    `{"head.lr": 3e-4}` or `["head.lr=3e-4"]`.
    """
    began = time.time()
    with process_kept():
        from orchestrator.sweep.opened import Sweep
        from orchestrator.sweep.request import Request, carry_out

        request = Request.of(spec, overrides, trials, storage, address, tracking_uri, began)
        return Sweep(carry_out(request, search))


def open_sweep(folder: str | os.PathLike[str]) -> "Sweep":
    """`folder` is `<storage>/sweeps/<name>`. It starts no Ray, and imports no plug-in."""
    with process_kept():
        from orchestrator.storage.records import SweepFolder
        from orchestrator.sweep.opened import Sweep

        return Sweep(SweepFolder.open(os.fspath(folder)))


def run_study(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    protocol: str | None = None,
    trials: int | None = None,
    storage: str | os.PathLike[str] = "runs",
    address: str | None = None,
    tracking_uri: str | None = None,
) -> "Study":
    """Runs a sweep for each domain, as `widin-orch study` does. `protocol` is `leave-one-out` or `each-source`.

    It returns as long as one fold succeeded. The study's `folds` say which failed.
    """
    began = time.time()
    with process_kept():
        from orchestrator.study.folds import with_protocol
        from orchestrator.sweep.request import Request

        request = Request.of(spec, overrides, trials, storage, address, tracking_uri, began)
        request = with_protocol(request, protocol)
        from orchestrator.study.lifecycle import conduct  # Only a valid spec waits for torch.
        from orchestrator.study.opened import Study

        return Study(conduct(request))


def open_study(folder: str | os.PathLike[str]) -> "Study":
    """`folder` is `<storage>/studies/<name>-<protocol>`."""
    with process_kept():
        from orchestrator.storage.studies import StudyFolder
        from orchestrator.study.opened import Study

        return Study(StudyFolder.open(os.fspath(folder)))
