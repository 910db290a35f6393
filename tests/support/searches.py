"""Searches over a formula, with no training."""

import math

from orchestrator.search.ledger import Ledger
from orchestrator.spec.schema import Spec
from orchestrator.storage.records import TrialRecord

HEAD_LR = {"head.lr": {"loguniform": [1e-5, 1e-1]}}


def spec_of(space, seed=0, **search):
    tree = {"name": "s", "seed": seed, "data": {}, "encoders": {"image": "hf:x"}}
    tree |= {"projector": {"epochs": 60}, "head": {"epochs": 60}}
    return Spec.model_validate(tree | {"search": {"space": space, **search}})


def succeed(record):
    """The best `head.lr` is 0.01."""
    objective = 90 - (math.log10(record.params.get("head.lr", 1)) + 2) ** 2
    return record.model_copy(update={"state": "complete", "objective": objective, "loss": 1.0})


def fail(record):
    return record.model_copy(update={"state": "failed", "error": "it broke"})


def ledger_of(spec, trials, records=(), deadline=math.inf, keep=lambda record: None):
    """Its records have been through JSON, as after a restart."""
    stored = [TrialRecord.model_validate_json(record.model_dump_json()) for record in records]
    return Ledger(spec, trials, stored, keep, deadline)


def run(ledger, outcome=succeed):
    while record := ledger.begin():
        ledger.end(outcome(record))
    return [ledger.records[number] for number in sorted(ledger.records)]


def points(spec, trials):
    return [record.params for record in run(ledger_of(spec, trials))]
