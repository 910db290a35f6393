"""`check`."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from orchestrator.console.display import Display
from orchestrator.console.terminal import duration, new_console, table
from orchestrator.runtime.caller import process_kept
from orchestrator.storage.records import SweepFolder
from orchestrator.sweep.request import Request

if TYPE_CHECKING:
    from orchestrator.cost.estimate import Estimate
    from orchestrator.cost.work import Work
    from orchestrator.spec.plan import Plan

PHASES = {"shared": "before", "search": "search", "winner": "comparison", "rows": "comparison"}


def check(
    spec: str,
    assignments: Sequence[str],
    trials: int | None,
    estimate: bool,
    storage: str,
    address: str | None,
    as_json: bool,
) -> None:
    request = Request.of(spec, assignments, trials, storage, address, None, time.time())
    with process_kept(), Display(new_console(stderr=as_json)) as display:
        display.console.quiet = as_json and not estimate
        plan = request.plan(display)
        sweep = request.sweep(plan.spec.name)
        from orchestrator.sweep.head_start import head_start  # Only a valid spec waits for torch.

        for note in head_start(plan, sweep).notes:
            display.say(f"Note: {note}", "dim")
        works, cost = _estimated(plan, sweep, request, display) if estimate else (_counted(plan, sweep), None)
        described = _described(plan, works) | ({"estimate": asdict(cost)} if cost else {})
        if as_json:
            click.echo(json.dumps(described, indent=1))
        else:
            _show(plan, described, works, cost, display)


def _counted(plan: "Plan", sweep: SweepFolder) -> list["Work"]:
    """Only a cluster can say what `precision: auto` means, so the storage's latest sweep speaks for it."""
    from orchestrator.cost.work import planned_work

    own = sweep.record()
    records = [own] if own else [other.record() for other in SweepFolder.all_in(sweep.storage)]
    latest = max(filter(None, records), key=lambda record: record.started, default=None)
    task = replace(plan.task, precision=latest.precision or "fp32", int8=latest.int8) if latest else plan.task
    return planned_work(plan, task, sweep, None)


def _estimated(
    plan: "Plan", sweep: SweepFolder, request: Request, display: Display
) -> tuple[list["Work"], "Estimate"]:
    from orchestrator.cost.estimate import estimating
    from orchestrator.cost.work import planned_work
    from orchestrator.runtime.preflight import check_storage
    from orchestrator.runtime.session import session_for
    from orchestrator.runtime.start import log_file
    from orchestrator.search.slots import trial_slots

    check_storage(storage := request.storage)
    with session_for(plan, storage, request.address, log_file(storage), display, sweep.record()) as session:
        works = planned_work(session.plan, session.task, sweep, trial_slots(session.plan, session.placement))
        start = time.time() - request.began - plan.document.download_seconds
        display.say("Timing a few steps of each stage ...")
        with estimating(session) as estimator:
            return works, estimator.whole(works, start)


def _show(
    plan: "Plan",
    described: dict[str, Any],
    works: Sequence["Work"],
    cost: "Estimate | None",
    display: Display,
) -> None:
    from orchestrator.cost.work import runs_by_stage

    spec = plan.spec
    classes = [*plan.index.names[:12], *(["..."] if len(plan.index.names) > 12 else [])]
    display.say(f"Classes, as prompts name them: {', '.join(classes)}")
    display.say(
        f"Encoders: {spec.encoders.image}" + (f" with {spec.encoders.text}" if spec.encoders.text else "")
    )
    by_phase = [
        runs_by_stage(work for work in works if PHASES[work.phase] == phase)
        for phase in dict.fromkeys(PHASES.values())
    ]
    automatic = ["finetune"] * (spec.align.workers == "auto" and cost is None)
    rows = [
        [
            stage["stage"],
            *(str(runs.get(stage["stage"], 0)) for runs in by_phase),
            str(stage["runs"]),
            "auto" if stage["stage"] in automatic else str(stage["workers"]),
        ]
        for stage in described["stages"][:-1]
    ]
    header = ["stage", "before the search", "in it", "in the comparison", "in all", "workers"]
    display.console.print(table(header, rows, "The most runs, less what is stored"))
    for key, dimension in spec.search.space.items():
        display.say(f"  {key}: {json.dumps(dimension.model_dump(exclude_defaults=True), ensure_ascii=False)}")
    display.say(f"Search: {plan.trials} trial(s), {spec.search.sampler}, chosen by {spec.search.select}")
    display.say(f"Comparison: {', '.join(['best', *described['rows']])}, over {spec.compare.seeds} seed(s)")
    if cost:
        crops = ", without the detector and the crops" * any(
            recipe.cropping.active for recipe in plan.recipes
        )
        display.say(
            f"Estimate: {cost.seconds / 3600:.2f} hours ({duration(cost.seconds)}), {cost.gpu_hours:.2f} GPU-hours "
            f"and {cost.bytes / 1e6:,.0f} MB of storage{crops}",
            "bold",
        )
    display.say("The spec is valid.", "green")


def _described(plan: "Plan", works: Sequence["Work"]) -> dict[str, Any]:
    from orchestrator.spec.warnings import data_warnings, spec_warnings

    index = plan.index
    return {
        "name": plan.spec.name,
        "classes": index.classes,
        "names": index.names,
        "source": index.source,
        **({"sources": index.sources} if len(index.sources) > 1 else {}),
        "targets": index.targets,
        "counts": index.counts(),
        "skipped": index.skipped,
        "fingerprints": index.fingerprints(),
        "stages": _stages(plan, works),
        "trials": plan.trials,
        "selection": plan.spec.search.select,
        "rows": list(plan.rows),
        "notes": plan.notes,
        "warnings": [*data_warnings(plan), *spec_warnings(plan)],
    }


def _stages(plan: "Plan", works: Sequence["Work"]) -> list[dict[str, Any]]:
    """Those of the spec's own model, and then any others. Whatever the method, test images are embedded and scored."""
    from orchestrator.cost.work import most_scorings, runs_by_stage

    own, runs = plan.ensembles[0], runs_by_stage(works)
    steps = {step.stage.name: step for step in (*own.steps, own.labs[0].embeddings) if not step.stage.brief}
    stages = {
        name: {"searched": plan.is_searched(step), "workers": step.workers} for name, step in steps.items()
    }
    for work in works:
        stage = stages.setdefault(work.step.stage.name, {"searched": work.phase == "search", "workers": 1})
        stage["workers"] = max(stage["workers"], work.step.workers)
    scoring = {"searched": bool(plan.spec.search.space.keys() - {"candidate"}), "workers": 1}
    return [
        *({"stage": name, **stage, "runs": runs.get(name, 0)} for name, stage in stages.items()),
        {"stage": "score", **scoring, "runs": most_scorings(plan)},
    ]
