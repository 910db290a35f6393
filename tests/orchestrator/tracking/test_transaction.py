import pytest
from mlflow.entities import Metric, Param
from sqlalchemy import event

from orchestrator.tracking.transaction import one_commit

pytestmark = pytest.mark.slow


def write_a_run(client):
    run_id = client.create_run("0").info.run_id
    client.log_batch(run_id, [Metric("loss", 1, 0, 0)], [Param("lr", "0.1")], synchronous=True)
    client.set_terminated(run_id)
    return run_id


def test_many_runs_cost_one_commit_and_appear_together(client):
    commits = []
    event.listen(client._tracking_client.store.engine, "commit", commits.append)
    with one_commit(client) as joined:
        for _ in range(3):
            write_a_run(joined)
        assert commits == []
        assert len(joined.search_runs(["0"])) == 3
        assert client.search_runs(["0"]) == []
    runs = client.search_runs(["0"])
    assert [(run.info.status, run.data.params, run.data.metrics) for run in runs] == [
        ("FINISHED", {"lr": "0.1"}, {"loss": 1})
    ] * 3


def test_an_error_leaves_nothing_and_frees_the_file(client):
    def fail_after_a_run():
        with one_commit(client) as joined:
            write_a_run(joined)
            raise KeyError

    with pytest.raises(KeyError):
        fail_after_a_run()
    later = write_a_run(client)
    assert [run.info.run_id for run in client.search_runs(["0"])] == [later]


def test_a_point_sent_again_takes_no_earlier_write_with_it(client):
    """MLflow finds the repeat by a failed insert, and rolls its session back."""
    with one_commit(client) as joined:
        run_id = write_a_run(joined)
        joined.log_batch(run_id, [Metric("loss", 1, 0, 0), Metric("loss", 2, 1, 1)], synchronous=True)
    assert [point.value for point in client.get_metric_history(run_id, "loss")] == [1, 2]
    assert client.get_run(run_id).data.params == {"lr": "0.1"}
