"""Scores every complete trial on the targets, after the choice is made, to see how good the choice was."""

from statistics import fmean

from scipy.stats import spearmanr

from orchestrator.console.display import Display
from orchestrator.report.page import write_report
from orchestrator.runtime.session import session_for
from orchestrator.runtime.start import log_file
from orchestrator.runtime.threads import side_by_side
from orchestrator.spec.plan import Plan
from orchestrator.storage.lease import leased
from orchestrator.storage.records import SweepFolder, TrialRecord, ranked
from orchestrator.storage.results import Audit, AuditedTrial, Results
from orchestrator.sweep.identity import continued, new_record
from orchestrator.sweep.scope import Scope
from widin.core.errors import InputError
from widin.evaluation.selection import evaluate, target_sets
from widin.methods.ensemble import Ensemble

TRIALS_AT_ONCE = 32


def run_audit(plan: Plan, sweep: SweepFolder, address: str | None, display: Display) -> Audit:
    record, results, eval_sets = sweep.record(), Results.read(sweep / "results.json"), target_sets(plan.index)
    if record is None or results is None:
        raise InputError(f"{sweep.place} has not finished. Run its sweep to the end first.")
    if not eval_sets:
        raise InputError("The sweep has no target domain to audit on.")
    continued(record, new_record(plan), plan)
    plan = Scope.of(sweep).narrow(plan)
    with leased(sweep / "lease.json"):
        # An extension that was stopped has trials that the saved model was not chosen from.
        candidates = {trial.number for trial in results.trials if trial.state == "complete"}
        trials = [trial for trial in ranked(sweep.trials()) if trial.number in candidates]
        trials.sort(key=lambda trial: trial.number != results.best_trial)
        with session_for(plan, sweep.storage, address, log_file(sweep.place), display, record) as session:

            def audited(trial: TrialRecord) -> AuditedTrial:
                pipeline = session.pipeline(callers=len(trials))
                model = Ensemble(plan.spec.ensemble.with_values(trial.params), session.task).fit(pipeline)
                target = fmean(
                    evaluation.accuracy for evaluation in evaluate(pipeline, model, eval_sets).values()
                )
                return AuditedTrial(number=trial.number, objective=trial.objective or 0, target=target)

            starts = range(0, len(trials), TRIALS_AT_ONCE)
            rows = [row for at in starts for row in side_by_side(audited, trials[at : at + TRIALS_AT_ONCE])]
        audit = summarise(rows)
        audit.write(sweep / "audit.json")
        write_report(sweep)
    return audit


def summarise(rows: list[AuditedTrial]) -> Audit:
    """The first row is the chosen trial."""
    objectives, targets = [row.objective for row in rows], [row.target for row in rows]
    varies = len(set(objectives)) > 1 and len(set(targets)) > 1
    return Audit(
        trials=sorted(rows, key=lambda row: row.number),
        chosen=rows[0].number,
        spearman=float(spearmanr(objectives, targets).statistic) if varies else None,
        regret=max(targets) - rows[0].target,
    )
