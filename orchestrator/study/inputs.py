"""Reads and checks what every fold needs, before the first one runs. All folds then see one version of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from orchestrator.console.display import Display
from orchestrator.spec.plan import Plan, make_plan
from orchestrator.study.folds import Fold
from orchestrator.sweep.identity import check_data_files, continued, new_record
from orchestrator.sweep.request import Request
from widin.core.errors import InputError
from widin.data import Index


@dataclass(frozen=True)
class Inputs:
    index: Index
    encoders: dict[str, str]
    """As in a sweep's record."""


def inputs_of(request: Request, folds: Sequence[Fold], scratch: Path, display: Display) -> dict[str, Inputs]:
    """By the fold's name. Raises InputError for a fold that could not run, or is another sweep already."""
    found: dict[str, Inputs] = {}

    def plan_of(fold: Fold) -> Plan:
        spec, document, _ = request.with_values(fold.changes).settled()
        with display.counting(f"Reading the images of {fold.name}") as advance:
            try:
                return make_plan(spec, document, advance, sweep=request.sweep(fold.name))
            except InputError:
                display.say(f"The fold {fold.name} cannot run, so none was begun.", "red")
                raise

    for number, fold in enumerate(folds):
        plan, sweep = plan_of(fold), request.sweep(fold.name)
        record = new_record(plan)
        if sweep.has_results() and (stored := sweep.record()):
            continued(stored, record, plan)
            if plan.spec.loaded:
                check_data_files(sweep)
        table = _on_disk(plan.index.table, scratch / f"{number}.arrow")
        splits = _on_disk(plan.index.splits, scratch / f"{number}-splits.arrow")
        found[fold.name] = Inputs(replace(plan.index, table=table, splits=splits), record.encoders)
    if plan_of(folds[0]).index.fingerprints() != found[folds[0].name].index.fingerprints():
        raise InputError(
            "The images or their labels changed while they were being read. Run the study again."
        )
    return found


def _on_disk(table: pa.Table, file: Path) -> pa.Table:
    """Memory-mapped, since a study of many folds would otherwise hold every one's rows."""
    with pa.ipc.new_file(str(file), table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
