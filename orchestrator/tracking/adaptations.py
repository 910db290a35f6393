"""A round of `adapt` as an MLflow run under its sweep's, with its report and its model."""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from orchestrator.report.formats import markdown_text
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder, SweepRecord
from orchestrator.tracking import artifacts
from orchestrator.tracking.runs import DESCRIPTION, LONGEST_VALUE, SWEEP_ID, TRIAL, loading_snippet
from orchestrator.tracking.writer import PARENT

ADAPTED = "widin.adapted"


def parent_run(client: MlflowClient, sweep: SweepRecord) -> Run | None:
    experiment = client.get_experiment_by_name(sweep.name)
    if experiment is None or experiment.lifecycle_stage != "active":
        return None
    wanted = f"tags.`{SWEEP_ID}` = '{sweep.id}' and tags.`{TRIAL}` IS NULL"
    return next(iter(client.search_runs([experiment.experiment_id], wanted)), None)


def write_adaptation(
    client: MlflowClient,
    parent: Run,
    output: Place,
    summary: str,
    figures: Mapping[str, float],
    settings: Mapping[str, object],
) -> str:
    """Gives the run's id."""
    tags = {PARENT: parent.info.run_id, ADAPTED: str(output)}
    run = client.create_run(parent.info.experiment_id, tags=tags, run_name=f"adapt {output.name}").info
    status = "FAILED"
    try:
        description = f"{markdown_text(summary)}\n\n{loading_snippet(run.run_id)}"
        client.set_tag(run.run_id, DESCRIPTION, description[:LONGEST_VALUE], synchronous=True)
        metrics = [Metric(key, value, run.start_time, 0) for key, value in figures.items()]
        params = [Param(key, str(value)) for key, value in settings.items() if value is not None]
        client.log_batch(run.run_id, metrics=metrics, params=params, synchronous=True)
        for name in ("report.html", artifacts.MODEL):
            artifacts.upload(client, run.run_id, SweepFolder(output), name, description)
        status = "FINISHED"
    finally:
        client.set_terminated(run.run_id, status)
    return str(run.run_id)
