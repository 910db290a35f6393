"""A study from start to end. The same call starts one, resumes it and extends it."""

import time
from contextlib import ExitStack
from dataclasses import replace

from orchestrator.console.display import Display
from orchestrator.errors import StorageError, SweepFailed, reason
from orchestrator.report import write_study_report
from orchestrator.runtime.preflight import check_storage
from orchestrator.runtime.start import connected, log_file
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.messages import located
from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec
from orchestrator.storage.lease import leased
from orchestrator.storage.records import SweepFolder, ranked
from orchestrator.storage.studies import StudyFolder
from orchestrator.study.folds import Fold, folds_of
from orchestrator.study.summary import Outcome, summarise
from orchestrator.sweep.identity import AnotherSweep
from orchestrator.sweep.request import Request
from orchestrator.tracking import mirror_study
from widin.core.errors import InputError
from widin.data import domains_of


def conduct(request: Request, protocol: str | None) -> StudyFolder:
    own_protocol = read_spec(request.spec, request.assignments)[0].study.protocol
    if protocol and protocol != own_protocol:
        # Published figures are of the spec's own protocol, or of a single sweep.
        request = request.with_values({"study.protocol": protocol, "published": None})
    spec, document = read_spec(request.spec, request.assignments)
    if spec.study.protocol is None:
        raise InputError("Say which folds to run: --protocol leave-one-out, or --protocol each-source.")
    with located(document):
        folds = folds_of(spec, spec.study.protocol, domains_of(spec.data))
    check_storage(request.storage)
    study = StudyFolder(request.storage / "studies" / f"{spec.name}-{spec.study.protocol}")
    with Display() as display, leased(study.place / "lease.json") as lease:
        if not (study.place / "study.yaml").exists():
            (study.place / "study.yaml").write(spec_yaml(spec))
        outcomes = _run_folds(request, spec, folds, study, display)
        errors = [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
        if len(errors) == len(folds):
            if all(isinstance(error, InputError) for error in errors):
                raise errors[0]
            raise SweepFailed(
                "No fold succeeded:\n" + "\n".join(dict.fromkeys(f"  {reason(error)}" for error in errors))
            )
        lease.check()
        (study.place / "study.yaml").write(spec_yaml(spec))
        summarise(spec, folds, outcomes).write(study.place / "results.json")
        write_study_report(study)
        if behind := mirror_study(study, request.storage, request.tracking_uri):
            display.warn(
                f"MLflow is behind: {behind} The next start, or `widin-orch ui`, brings it up to date."
            )
    return study


def _run_folds(
    request: Request, spec: Spec, folds: list[Fold], study: StudyFolder, display: Display
) -> dict[str, Outcome]:
    """One after the other, each on the whole cluster. Ray starts once a fold has a valid plan."""
    outcomes: dict[str, Outcome] = {}
    # Folds that have trials come first, so that a changed spec is refused before any fold begins under it.
    folds = sorted(
        folds, key=lambda fold: not ranked(SweepFolder(request.storage / "sweeps" / fold.name).trials())
    )
    with ExitStack() as cluster:
        is_connected, begun_as = False, _as_it_is_now(request)
        for done, fold in enumerate(folds):
            if _as_it_is_now(request) != begun_as:
                raise InputError(
                    "The spec or a plug-in was edited while the study ran, so its folds would differ."
                )
            display.say(f"\nFold {done + 1} of {len(folds)}", "bold")
            changes = fold.changes | _share_of_time(spec, request.began, len(folds) - done)
            own, plan = replace(request, began=time.time()).with_values(changes), None
            try:
                plan = own.plan(display)
                if not is_connected:
                    cluster.enter_context(connected(request.address, log_file(study.place)))
                    is_connected = True
                outcomes[fold.name] = own.run(plan, display)
            except Exception as error:
                if isinstance(error, StorageError | AnotherSweep) or (
                    plan and not is_connected
                ):  # No fold's own fault.
                    raise
                display.say(f"The fold {fold.name} failed. {reason(error)}", "red")
                outcomes[fold.name] = error
    return outcomes


def _as_it_is_now(request: Request) -> list[str]:
    spec, _ = read_spec(request.spec, request.assignments)
    return [spec.model_dump_json(), *(plugin.fingerprint for plugin in spec.loaded.values())]


def _share_of_time(spec: Spec, began: float, folds_left: int) -> dict[str, float]:
    """A limit holds for the whole command, so each fold gets an equal part of what is left."""
    limits = spec.search.model_dump(include={"time_limit_minutes", "time_budget_minutes"}, exclude_none=True)
    spent = (time.time() - began) / 60
    return {f"search.{name}": max(0.01, (minutes - spent) / folds_left) for name, minutes in limits.items()}
