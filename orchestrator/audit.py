"""Scores every complete trial on the targets, after the choice is made, to see how good the choice was."""

from statistics import fmean

from scipy.stats import spearmanr

from orchestrator.display import Display
from orchestrator.identity import continued, new_record
from orchestrator.lease import leased
from orchestrator.plan import Plan
from orchestrator.records import SweepFolder, TrialRecord, ranked
from orchestrator.report import write_report
from orchestrator.results import Audit, AuditedTrial, Results
from orchestrator.runtime.threads import side_by_side
from orchestrator.session import session_for
from orchestrator.sweep import log_file
from widin.errors import InputError
from widin.selection import grade, target_exams

TRIALS_AT_ONCE = 32


def run_audit(plan: Plan, sweep: SweepFolder, address: str | None, display: Display) -> Audit:
    record, results, exams = sweep.record(), Results.read(sweep / "results.json"), target_exams(plan.index)
    if record is None or results is None:
        raise InputError(f"{sweep.place} has not finished. Run its sweep to the end first.")
    if not exams:
        raise InputError("The sweep has no target domain to audit on.")
    continued(record, new_record(plan), plan)
    with leased(sweep / "lease.json"):
        # An extension that was stopped has trials that the saved model was not chosen from.
        candidates = {one.number for one in results.trials if one.state == "complete"}
        trials = [trial for trial in ranked(sweep.trials()) if trial.number in candidates]
        with session_for(plan, sweep.storage, address, log_file(sweep), display, record.precision) as session:

            def audited(trial: TrialRecord) -> AuditedTrial:
                pipeline = session.pipeline(callers=len(trials))
                model = session.fit(plan.spec.recipe.with_values(trial.params), pipeline)
                target = fmean(one.accuracy for one in grade(pipeline, model, exams).values())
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
