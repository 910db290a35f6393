"""Trials that learnt nothing: they are no better than always answering the commonest class."""

from collections.abc import Iterable

from orchestrator.spec.plan import Plan
from orchestrator.storage.records import TrialRecord, ranked
from orchestrator.storage.results import NOTHING_LEARNT
from widin.methods import method_of
from widin.methods.ensemble import Ensemble

GUESSING = "better on the validation images than always answering the commonest class"


def as_failures(plan: Plan, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The records of those that collapsed where others learnt."""
    complete = ranked(list(trials))
    if nothing_learnt(plan, complete):
        return []
    collapsed = [
        trial for trial in complete if not plan.selection.learnt(trial.metrics, plan.eval_sets, clearly=False)
    ]
    return [trial.failed(f"It learnt nothing: it is no {GUESSING}.") for trial in collapsed]


def nothing_learnt(plan: Plan, trials: Iterable[TrialRecord]) -> list[str]:
    """A warning with the likely cause, if no trial learnt."""
    complete = ranked(list(trials))
    if not complete or any(plan.selection.learnt(trial.metrics, plan.eval_sets) for trial in complete):
        return []
    settings = plan.spec.ensemble.with_values(complete[0].params)
    rates = [f"{step.section}.lr" for step in Ensemble(settings, plan.task).steps if step.section]
    if settings.align.mode == "finetune":
        cause = "Fine-tuning has probably collapsed: lower align.lr."
    elif method_of(settings).training_images == "none":
        cause = "The text tower may not know the classes: name them in plain words with data.class_names."
    else:
        cause = "Check the labels, and that the encoder suits these images."
        cause += f" Then try another {' or '.join(dict.fromkeys(rates))}." * bool(rates)
    return [f"{NOTHING_LEARNT}: the best trial is not clearly {GUESSING}, so do not use this model. {cause}"]
