"""A study from start to end. The same call starts one, resumes it and extends it."""

import time
from dataclasses import replace

from orchestrator.console.display import Display
from orchestrator.errors import StorageError, SweepFailed, reason
from orchestrator.report.page import write_study_report
from orchestrator.runtime.preflight import check_storage
from orchestrator.runtime.start import connected, log_file
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.messages import located
from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec
from orchestrator.storage.lease import leased
from orchestrator.storage.records import ranked
from orchestrator.storage.replacing import complete_switch, new_draft, switch
from orchestrator.storage.scratch import scratch_folder
from orchestrator.storage.studies import StudyFolder
from orchestrator.study.folds import Fold, folds_of
from orchestrator.study.inputs import Inputs, inputs_of
from orchestrator.study.summary import Outcome, summarise
from orchestrator.sweep.identity import AnotherSweep, new_record
from orchestrator.sweep.request import Request
from orchestrator.tracking.mirror import BEHIND, mirror_study
from widin.core.errors import InputError
from widin.data import domains_of


def conduct(request: Request) -> StudyFolder:
    """The request has come through `with_protocol`."""
    spec, document = read_spec(request.spec, request.assignments)
    assert spec.study.protocol is not None
    with located(document):
        folds = folds_of(spec, spec.study.protocol, domains_of(spec.data))
    check_storage(request.storage)
    study = StudyFolder(request.storage / "studies" / f"{spec.name}-{spec.study.protocol}")
    with Display() as display, leased(study.place / "lease.json") as lease, scratch_folder() as scratch:
        request.announce_tracking(display)
        complete_switch(study.place)
        inputs = inputs_of(request, folds, scratch, display)
        if not (study.place / "study.yaml").exists():
            (study.place / "study.yaml").write(spec_yaml(spec))
        outcomes = _run_folds(request, spec, folds, inputs, study, display)
        errors = [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
        if len(errors) == len(folds):
            if all(isinstance(error, InputError) for error in errors):
                raise errors[0]
            raise SweepFailed(
                "No fold succeeded:\n" + "\n".join(dict.fromkeys(f"  {reason(error)}" for error in errors))
            )
        lease.check()
        draft = new_draft(study.place)
        (draft / "study.yaml").write(spec_yaml(spec))
        summarise(spec, folds, outcomes).write(draft / "results.json")
        write_study_report(StudyFolder(draft))
        switch(study.place, draft, "results.json", outdated=())
        if behind := mirror_study(study, request.tracking_uri):
            display.warn(BEHIND.format(behind))
    return study


def _run_folds(
    request: Request,
    spec: Spec,
    folds: list[Fold],
    inputs: dict[str, Inputs],
    study: StudyFolder,
    display: Display,
) -> dict[str, Outcome]:
    """One after the other, each on the whole cluster."""
    outcomes: dict[str, Outcome] = {}
    # Folds that have trials come first, so that they leave their share of a time limit to the others.
    folds = sorted(folds, key=lambda fold: not ranked(request.sweep(fold.name).trials()))
    begun_as = _as_it_is_now(request)
    with connected(request.address, log_file(study.place)):
        for done, fold in enumerate(folds):
            display.say(f"\nFold {done + 1} of {len(folds)}", "bold")
            changes = fold.changes | _share_of_time(spec, request.began, len(folds) - done)
            own = replace(request, began=time.time()).with_values(changes)
            plan = own.plan(display, index=inputs[fold.name].index)
            if _as_it_is_now(request) != begun_as or new_record(plan).encoders != inputs[fold.name].encoders:
                raise InputError(
                    "The spec, an encoder or a plug-in was edited while the study ran, so its folds would differ."
                )
            try:
                outcomes[fold.name] = own.run(plan, display)
            except (StorageError, AnotherSweep):  # No fold's own fault.
                raise
            except Exception as error:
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
