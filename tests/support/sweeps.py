"""Sweep folders with made-up figures, in the stored formats, for tests that need no training."""

import io
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.storage.records import SweepFolder, SweepRecord, TrialRecord, ranked
from orchestrator.storage.results import PREDICTIONS, MethodResult, Results, SavedModel, Spread, TrialSummary

STARTED = 1_750_000_000.0
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
TARGETS = ("art_painting", "cartoon", "sketch")
METHODS = {
    "best": ("best (widin)", 0.8, 3),
    "zero_shot": ("aligned", 0.7, 1),
    "linear_probe": ("probe", 0.6, 3),
}
"""Key -> label, chance of a right answer on the targets, seeds."""
AWKWARD = ("<script>alert(1)</script>", "=1+1", "a_b & c%", "$\\oops{$", "猫 | *x*")


def make_trial(number, state="complete", **changes):
    """Its objective depends on `head.lr` alone."""
    random = np.random.default_rng(number)
    exponent = random.uniform(-5, -2)
    params = {
        "head.lr": 10**exponent,
        "loss.class_alignment": random.uniform(0.25, 2),
        "prompts.use": str(random.choice(["single", "mixed"])),
    }
    fields = {"number": number, "state": state, "params": params, "started": STARTED + 10 * number}
    if state != "running":
        fields["ended"] = fields["started"] + 7
    if state in ("complete", "pruned"):
        objective = 98 - 4 * (exponent + 3.3) ** 2
        fields |= {
            "objective": objective,
            "loss": 1 - objective / 100,
            "metrics": {"val/accuracy": objective},
            "rungs": {2: objective} if state == "pruned" else {},
            "curves": {
                "projector/loss": [(epoch, 2 / (epoch + 1) + random.uniform(0, 0.1)) for epoch in range(10)],
                "head/loss": [(epoch, math.exp(-epoch * 10 ** (exponent + 2.5))) for epoch in range(60)],
            },
        }
    if state == "failed":
        fields["error"] = "The loss is NaN at <epoch> 3."
    return TrialRecord(**fields | changes)


def make_record(name="pacs", **changes):
    fields = {
        "id": name.encode().hex(),
        "name": name,
        "selection": "source_val",
        "trials": 4,
        "settings": {"method": "widin", "head.lr": 1e-4, "search.trials": 4, "head.workers": 1}
        | {"search.space.head.lr.loguniform": [1e-5, 1e-2]},
        "data": {"photo": "1a2b3c4d", "sketch": "5e6f7a8b"},
        "encoders": {"encoders.image": "9c0d1e2f"},
        "versions": {"widin-orch": "0.1.0", "torch": "2.14.1"},
        "started": STARTED,
    }
    return SweepRecord(**fields | changes)


def make_results(trials=None, *, methods=METHODS, targets=TARGETS, classes=CLASSES, images=200, **changes):
    """Results, and the predictions that give exactly those figures."""
    trials = trials or [make_trial(0), make_trial(1)]
    random = np.random.default_rng(0)
    labels = np.arange(images) % len(classes)
    rows, parts = {}, []
    for key, (label, chance, seeds) in methods.items():
        accuracy = {}
        for domain in ("photo", *targets):
            right = random.random((seeds, images)) < (min(chance + 0.17, 1) if domain == "photo" else chance)
            accuracy[domain] = 100 * right.mean(axis=1)
            for seed in range(seeds):
                predicted = np.where(right[seed], labels, (labels + 1) % len(classes))
                parts.append(prediction_rows(key, seed, domain, labels, predicted))
        source = _spread(accuracy["photo"])
        target = _spread(np.mean([accuracy[domain] for domain in targets], axis=0)) if targets else None
        rows[key] = MethodResult(
            label=label,
            method="widin" if key == "best" else key,
            seeds=seeds,
            source=source.mean,
            source_std=source.std,
            target=target and target.mean,
            target_std=target and target.std,
            domains={domain: _spread(accuracy[domain]) for domain in targets},
        )
    best = ranked(trials)[0]
    fields = {
        "name": "pacs",
        "selection": "source_val",
        "selection_note": "The trial with the highest accuracy on the source's validation images was chosen.",
        "source": "photo",
        "targets": list(targets),
        "classes": list(classes),
        "counts": {"photo": {"train": 600, "val": 100, "test": images}}
        | {d: {"test": images} for d in targets},
        "skipped_images": 0,
        "notes": [],
        "best_trial": best.number,
        "trials": [TrialSummary(**trial.model_dump()) for trial in trials],
        "saved_model": SavedModel(source=rows["best"].source, target=rows["best"].target, domains={}),
        "methods": rows,
        "curves": best.curves,
    }
    return Results(**fields | changes), pa.concat_tables(parts)


def prediction_rows(method, seed, domain, labels, predicted):
    count = len(labels)
    columns = [[method] * count, [seed] * count, [domain] * count, np.arange(count), labels, predicted]
    return pa.table(columns, schema=PREDICTIONS)


def start_sweep(storage, name="pacs", trials=(), **changes):
    sweep = SweepFolder(storage / "sweeps" / name)
    sweep.write_record(make_record(name, **changes))
    (sweep / "spec.yaml").write(f"name: {name}\n")
    for trial in trials:
        sweep.write_trial(trial)
    return sweep


def finish_sweep(sweep, **options):
    record, trials = sweep.record(), sweep.trials()
    results, predictions = make_results(trials, name=record.name, selection=record.selection, **options)
    content = io.BytesIO()
    pq.write_table(predictions, content)
    (sweep / "predictions.parquet").write(content.getvalue())
    results.write(sweep / "results.json")
    (sweep / "best.yaml").write(f"name: {record.name}-best\n")
    ended = STARTED + 10 * len(trials) + 30
    sweep.write_record(record.model_copy(update={"state": "complete", "trials": len(trials), "ended": ended}))
    return sweep


def finished_sweep(storage, name="pacs", trials=None, selection="source_val", **options):
    """By default with two complete trials, a pruned one and a failed one."""
    trials = trials or [make_trial(0), make_trial(1), make_trial(2, "pruned"), make_trial(3, "failed")]
    return finish_sweep(start_sweep(storage, name, trials, selection=selection), **options)


def _spread(values):
    return Spread(mean=values.mean(), std=values.std(ddof=1) if len(values) > 1 else 0)
