"""`check`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from orchestrator.console.display import Display
from orchestrator.console.terminal import table
from orchestrator.spec.reading import read_spec
from orchestrator.sweep.request import planned

if TYPE_CHECKING:
    from orchestrator.spec.plan import Plan


def check(name: str, assignments: Sequence[str], as_json: bool) -> None:
    read = read_spec(name, assignments)
    from orchestrator.spec.plan import make_plan  # Only a valid spec waits for torch.

    if as_json:
        click.echo(json.dumps(_described(make_plan(*read)), indent=1))
        return
    with Display() as display:
        plan = planned(*read, display)
        spec, described = plan.spec, _described(plan)
        classes = [*plan.index.names[:12], *(["..."] if len(plan.index.names) > 12 else [])]
        display.say(f"Classes, as prompts name them: {', '.join(classes)}")
        display.say(
            f"Encoders: {spec.encoders.image}" + (f" with {spec.encoders.text}" if spec.encoders.text else "")
        )
        steps = [
            (step["stage"], "in each trial" if step["searched"] else "once", str(step["workers"]))
            for step in described["stages"]
        ]
        display.console.print(table(["stage", "runs", "workers"], steps))
        for key, dimension in spec.search.space.items():
            display.say(
                f"  {key}: {json.dumps(dimension.model_dump(exclude_defaults=True), ensure_ascii=False)}"
            )
        display.say(f"Search: {plan.trials} trial(s), {spec.search.sampler}, chosen by {spec.search.select}")
        display.say(
            f"Comparison: {', '.join(['best', *described['rows']])}, over {spec.compare.seeds} seed(s)"
        )
        display.say("The spec is valid.", "green")


def _described(plan: "Plan") -> dict[str, Any]:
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
        "stages": _stages(plan),
        "trials": plan.trials,
        "selection": plan.spec.search.select,
        "rows": list(plan.rows),
        "notes": plan.notes,
        "warnings": [*data_warnings(plan), *spec_warnings(plan)],
    }


def _stages(plan: "Plan") -> list[dict[str, Any]]:
    """Those of the spec's own model. Whatever the method, test images are embedded and scored."""
    own, searched = plan.ensembles[0], bool(plan.spec.search.space.keys() - {"candidate"})
    steps = {step.stage.name: step for step in (*own.steps, own.labs[0].embeddings) if not step.stage.brief}
    stages = [
        {"stage": name, "searched": plan.is_searched(step), "workers": step.workers}
        for name, step in steps.items()
    ]
    return [*stages, {"stage": "score", "searched": searched, "workers": 1}]
