"""A sweep from start to end. The same call starts one, resumes it and extends it."""

import math
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator.compare.budget import require_a_tower_within_budget
from orchestrator.console.display import Display
from orchestrator.cost.work import planned_work, runs_by_stage
from orchestrator.errors import StorageError, SweepFailed, reason
from orchestrator.report.page import write_report
from orchestrator.runtime.preflight import check_storage
from orchestrator.runtime.session import Session, session_for
from orchestrator.runtime.start import log_file
from orchestrator.search.driver import run_search, run_shared_stages
from orchestrator.search.ledger import Ledger
from orchestrator.search.slots import trial_slots
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.indexing import store_splits
from orchestrator.spec.plan import Plan
from orchestrator.spec.warnings import spec_warnings
from orchestrator.storage.activity import Board
from orchestrator.storage.lease import Lease, leased
from orchestrator.storage.place import Place
from orchestrator.storage.recorder import recording
from orchestrator.storage.records import HeadStart, SweepFolder, SweepRecord, SweepState, TrialRecord, ranked
from orchestrator.storage.replacing import complete_switch
from orchestrator.sweep.draft import Draft
from orchestrator.sweep.head_start import HEAD_START, head_start
from orchestrator.sweep.identity import check_data_files, continued, new_record
from orchestrator.sweep.monitor import monitored
from orchestrator.sweep.origin import origin_warnings
from orchestrator.sweep.outputs import conclude
from orchestrator.sweep.scope import Scope
from orchestrator.sweep.time_limit import Schedule, omissions, schedule
from orchestrator.tracking.mirror import BEHIND, Mirror
from orchestrator.tracking.process import mirror_for
from widin.core.errors import InputError

MIRROR_SECONDS, MIRROR_SECONDS_WHEN_STOPPED = 120, 5


def run_sweep(
    plan: Plan, storage: Place, address: str | None, tracking_uri: str, display: Display, began: float
) -> SweepFolder:
    """`began` is when the command started, which the time budget counts from."""
    check_storage(storage)
    sweep = SweepFolder(storage / "sweeps" / plan.spec.name)
    with leased(sweep / "lease.json") as lease, ExitStack() as tracking:
        complete_switch(sweep.place)
        record = _open(sweep, plan)
        start = head_start(plan, sweep)
        for note in start.notes:
            display.say(f"Note: {note}")
        mirror = tracking.enter_context(mirror_for(plan.trials, sweep, tracking_uri))
        with session_for(plan, storage, address, log_file(sweep.place), display, record) as session:
            require_a_tower_within_budget(session)
            # Only now, so that a request that the cluster refuses leaves a finished sweep as it was.
            record.precision, record.int8 = session.task.precision, [*session.task.int8]
            (sweep / "spec.yaml").write(spec_yaml(plan.spec))
            store_splits(plan.index, sweep)
            if plan.spec.search.start_from:
                start.write(sweep / HEAD_START)
            for warning in (differing := origin_warnings(plan, session.task.precision, session.task.int8)):
                display.warn(warning)
            session.board = board = Board(sweep.place)
            last_trial = _take_on(session, sweep, record, began)
            end = tracking.enter_context(_tracked(sweep, record, lease, mirror, display))
            try:
                tracking.enter_context(monitored(board, display, mirror, _planned_runs(session, sweep)))
                trials, shortfall = _search(session, sweep, lease, mirror, last_trial, start)
                rows, seeds = len(session.plan.rows), session.plan.spec.compare.seeds
                display.say(f"Comparison: the winner and {rows} other row(s), {seeds} seed(s)")
                lease.check()
                left_out = omissions(plan, session.plan)
                if plan.spec.search.time_limit_minutes:
                    left_out, shortfall = [*left_out, *shortfall], []
                notes = [*spec_warnings(plan), *start.notes, *shortfall]
                draft = conclude(session, sweep, trials, notes, warnings=[*left_out, *differing])
            except KeyboardInterrupt:
                # Leaving Ray takes seconds, and `ray job stop` allows only three by default.
                end("interrupted")
                raise
            finally:
                record.stages = sorted({*record.stages, *session.stages()})
        _hand_over(draft, lease)
    return sweep


def _planned_runs(session: Session, sweep: SweepFolder) -> dict[str, int]:
    """Of the costly stages."""
    plan = session.plan
    if not any(step.stage.costly for step in plan.steps):
        return {}
    works = planned_work(plan, session.task, sweep, trial_slots(plan, session.placement))
    return runs_by_stage(work for work in works if work.step.stage.costly)


def _hand_over(draft: Draft, lease: Lease) -> None:
    fault = None
    try:
        write_report(draft)
    except StorageError:
        raise
    except Exception as error:  # A report that cannot be drawn must not cost the model.
        fault = error
    lease.check()
    draft.publish()
    if fault:
        raise fault


def _open(sweep: SweepFolder, plan: Plan) -> SweepRecord:
    record, stored = new_record(plan), sweep.record()
    if sweep.has_results():
        if stored is None:
            raise InputError(
                f"{sweep / 'sweep.json'} is missing or damaged, so its trials cannot be matched to this spec. "
                "Give the sweep a new name with --set name=NAME: its stored stages will be reused."
            )
        record = continued(stored, record, plan)
        if plan.spec.loaded:
            check_data_files(sweep)
    elif stored is not None:
        try:
            record = continued(stored, record, plan)
        except InputError:
            (sweep / "trials").remove()
            record.replaces = [*stored.replaces, stored.id]
    return record


def _take_on(session: Session, sweep: SweepFolder, record: SweepRecord, began: float) -> float:
    """Narrows the session to what there is time for. Gives the moment after which no trial begins."""
    whole, search = session.plan, session.plan.spec.search
    earlier = Scope.of(sweep) if sweep.trials() else None
    planned = schedule(session, sweep, began, earlier) if search.time_limit_minutes else Schedule()
    if earlier and earlier != planned.scope:
        # Trials on other images cannot be compared with the new ones. The model stays until there is a better.
        (sweep / "trials").copy_to(sweep / f"earlier-trials/{record.id}")
        (sweep / "trials").remove()
        record.replaces, record.id = [*record.replaces, record.id], uuid.uuid4().hex
    planned.scope.store(sweep)
    if planned.one_seed:
        compare = whole.spec.compare.model_dump(mode="json", exclude_unset=True) | {"seeds": 1}
        session.take_on(planned.scope.narrow(whole, {"compare": compare}))
        session.display.warn(" ".join(omissions(whole, session.plan)))
    return min(planned.last_trial, began + 60 * (search.time_budget_minutes or math.inf))


@contextmanager
def _tracked(
    sweep: SweepFolder, record: SweepRecord, lease: Lease, mirror: Mirror, display: Display
) -> Iterator[Callable[[SweepState], None]]:
    """However the sweep ends, its record and MLflow say so. Gives a way to say it sooner."""

    def end(state: SweepState) -> None:
        record.state, record.ended = state, record.ended or time.time()
        with suppress(*(() if state == "complete" else (StorageError,))):
            lease.check()
            sweep.write_record(record)
        mirror.sweep_changed()

    sweep.write_record(record)
    state: SweepState = "interrupted"
    try:
        mirror.start()
        yield end
        state = "complete"
    except Exception as error:
        state, record.error = "failed", reason(error)
        raise
    finally:
        end(state)
        stopped = state == "interrupted"
        behind = mirror.close(
            MIRROR_SECONDS_WHEN_STOPPED if stopped else MIRROR_SECONDS, waits_for_uploads=not stopped
        )
        if behind and not stopped:
            display.warn(BEHIND.format(behind))


def _search(
    session: Session, sweep: SweepFolder, lease: Lease, mirror: Mirror, deadline: float, start: HeadStart
) -> tuple[list[TrialRecord], list[str]]:
    """The trials, and a note if they are fewer than were asked for."""
    plan, display = session.plan, session.display

    def announce(trial: TrialRecord) -> None:
        mirror.trial_changed(trial)
        display.trial_changed(trial)

    with recording(sweep, lease, announce) as keep:
        ledger = Ledger(plan.spec, plan.trials, sweep.trials(), keep, deadline, start)
        display.show_trials(list(ledger.records.values()), plan.trials)
        if ledger.waiting:
            run_shared_stages(session)
        if ledger.waiting:
            run_search(session, ledger)
    display.end_trials()
    trials = [ledger.records[number] for number in sorted(ledger.records)]
    if not ranked(trials):
        causes = dict.fromkeys(trial.error for trial in trials if trial.error)
        raise SweepFailed(
            f"No trial succeeded, of {len(trials)} tried:\n" + "\n".join(f"  {cause}" for cause in causes)
        )
    finished = sum(trial.finished for trial in trials)
    cause = "no untried settings were left" if ledger.exhausted else "its time budget was spent"
    short = f"The search ended after {finished} of {plan.trials} trials, because {cause}."
    return trials, [short] if finished < plan.trials else []
