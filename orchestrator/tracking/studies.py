"""A study's table as one MLflow run. Its folds have experiments of their own, like any sweep."""

from mlflow import MlflowClient
from mlflow.entities import Param

from orchestrator.report.formats import markdown_text, to_markdown
from orchestrator.report.study_table import study_table
from orchestrator.storage.studies import StudyFolder
from orchestrator.tracking.artifacts import TABLES, upload
from orchestrator.tracking.connection import open_experiment
from orchestrator.tracking.runs import DESCRIPTION, LONGEST_VALUE, legal_key, method_points
from orchestrator.tracking.writer import MIRRORED, as_metrics
from widin.core.hashing import digest_of

STUDY = "widin.study"


def write_study(client: MlflowClient, study: StudyFolder, artifact_root: str | None) -> None:
    """Metrics cannot be taken back, so other results get a new run, and the earlier one is hidden."""
    results, experiment = study.results(), open_experiment(client, study.place.name, artifact_root)
    digest, identity = digest_of(results.model_dump(mode="json"))[:16], digest_of(str(study.place))[:16]
    earlier = client.search_runs([experiment], f"tags.`{STUDY}` = '{identity}'")
    if any(run.data.tags.get(MIRRORED) == digest for run in client.search_runs([experiment])):
        return
    description = "\n\n".join([markdown_text(results.verdict), to_markdown(study_table(results))])
    tags = {STUDY: identity, "widin.selection": results.selection, DESCRIPTION: description[:LONGEST_VALUE]}
    tags |= {legal_key("fold", fold.sweep): fold.state for fold in results.folds}
    run = client.create_run(experiment, tags=tags, run_name=study.place.name).info
    metrics = as_metrics(method_points(results.methods, run.start_time))
    params = [Param("protocol", results.protocol), Param("repeats", str(results.repeats))]
    client.log_batch(run.run_id, metrics=metrics, params=params, synchronous=True)
    for name in ("report.html", "results.json", "study.yaml", TABLES):
        upload(client, run.run_id, study.place / name)
    client.set_terminated(run.run_id, "FAILED" if results.failed else "FINISHED")
    for outdated in earlier:
        client.delete_run(outdated.info.run_id)
    client.set_tag(run.run_id, MIRRORED, digest, synchronous=True)
