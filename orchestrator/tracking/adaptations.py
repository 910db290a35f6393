"""A round of `adapt` as an MLflow run under its sweep's, with its report and its model."""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities import Param, Run

from orchestrator.report.formats import markdown_text
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepRecord
from orchestrator.tracking import artifacts
from orchestrator.tracking.connection import display_uri
from orchestrator.tracking.runs import (
    DESCRIPTION,
    LONGEST_VALUE,
    SWEEP_ID,
    TRIAL,
    ModelCard,
    Point,
    loading_snippet,
)
from orchestrator.tracking.writer import PARENT, as_metrics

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
        snippet = loading_snippet(display_uri(client.tracking_uri), run.run_id)
        card = ModelCard(
            f"{markdown_text(summary)}\n\n{snippet}"[:LONGEST_VALUE],
            {key: str(value) for key, value in settings.items() if value is not None},
            [Point(key, value, run.start_time) for key, value in figures.items()],
        )
        client.set_tag(run.run_id, DESCRIPTION, card.description, synchronous=True)
        params = [Param(*item) for item in card.params.items()]
        client.log_batch(run.run_id, metrics=as_metrics(card.points), params=params, synchronous=True)
        artifacts.upload(client, run.run_id, output / "report.html")
        artifacts.log_model(client, run.run_id, output / artifacts.MODEL, card)
        status = "FINISHED"
    finally:
        client.set_terminated(run.run_id, status)
    return str(run.run_id)
