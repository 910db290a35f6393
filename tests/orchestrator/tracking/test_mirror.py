import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from orchestrator.report.page import write_report
from orchestrator.storage.lease import leased
from orchestrator.storage.place import Place
from orchestrator.storage.results import Results
from orchestrator.tracking.connection import connect, default_uri
from orchestrator.tracking.mirror import Mirror, rebuild
from orchestrator.tracking.process import MANY_TRIALS, mirror_for
from tests.support.mlflow_runs import eventually, history, runs_of, statuses
from tests.support.sweeps import AWKWARD, finish_sweep, finished_sweep, make_trial, start_sweep

pytestmark = pytest.mark.slow


def started(sweep, storage):
    mirror = Mirror(sweep, default_uri(storage))
    mirror.start()
    return mirror


def mirror_once(sweep, storage):
    assert started(sweep, storage).close(300) is None


def change(sweep, **fields):
    sweep.write_record(sweep.record().model_copy(update=fields))


def test_a_finished_sweep_is_a_parent_with_a_child_for_each_trial(storage, client):
    sweep = finished_sweep(storage)
    write_report(sweep)
    mirror_once(sweep, storage)

    parent, children = runs_of(client)
    results, trials = Results.read(sweep / "results.json"), sweep.trials()
    assert (parent.info.run_name, parent.info.status) == ("pacs", "FINISHED")
    chosen = str(trials[results.best_trial].params["head.lr"])
    assert parent.data.params == {
        "method": "widin",
        "head.workers": "1",
        "search.space.head.lr.loguniform": "[1e-05, 0.01]",
    }
    assert parent.data.tags["chosen/head.lr"] == chosen
    assert parent.data.metrics["result/best/target"] == results.methods["best"].target
    assert parent.data.metrics["result/zero_shot/domain/sketch"] == 73
    assert "9.8 points ahead of the best baseline, aligned" in parent.data.tags["mlflow.note.content"]
    assert history(client, parent, "search/objective") == [(t.number, t.objective) for t in trials[:2]]
    stored = next((storage.local / "mlflow-artifacts").iterdir()) / "artifacts"
    for name in ("results.json", "best.yaml", "spec.yaml", "report.html", "tables/comparison.tex"):
        assert (stored / name).read_bytes() == (sweep / name).read()

    assert [(children[n].info.run_name, children[n].info.status) for n in range(4)] == [
        ("trial-000", "FINISHED"),
        ("trial-001", "FINISHED"),
        ("trial-002 (pruned)", "KILLED"),
        ("trial-003 (failed)", "FAILED"),
    ]
    child, trial = children[1], trials[1]
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (child.data.tags["data/photo"], child.data.tags["version/torch"]) == ("1a2b3c4d", "2.14.1")
    assert (child.info.start_time, child.info.end_time) == (1000 * trial.started, 1000 * trial.ended)
    assert float(child.data.params["head.lr"]) == trial.params["head.lr"]
    assert child.data.metrics["objective"] == trial.objective
    assert history(client, child, "head/loss") == trial.curves["head/loss"]
    assert "epoch 2" in children[2].data.tags["widin.reason"]
    assert children[3].data.tags["widin.reason"] == trials[3].error


def test_the_parent_and_the_marks_follow_the_winner(storage, client):
    settings = {"method": "widin", "search.space.method.choice": ["widin", "mlp", "lads"]}
    sweep = start_sweep(
        storage, trials=[make_trial(0, params={"method": "mlp"}, objective=60)], settings=settings
    )
    mirror_once(sweep, storage)
    parent, children = runs_of(client)
    assert "viewStateShareKey=trials" in children[0].data.tags["mlflow.note.content"]
    client.set_tag(children[0].info.run_id, "mlflow.note.content", "My own note")

    for winner, method in enumerate(["mlp", "lads"]):
        if winner:
            sweep.write_trial(make_trial(1, params={"method": method}, objective=70))
        mirror_once(finish_sweep(sweep), storage)
        parent, children = runs_of(client)
        assert ("method" in parent.data.params, parent.data.tags["chosen/method"]) == (False, method)
        assert [number for number, run in children.items() if "widin.winner" in run.data.tags] == [winner]
    assert f'load_model("runs:/{parent.info.run_id}/model")' in parent.data.tags["mlflow.note.content"]
    assert children[0].data.tags["mlflow.note.content"] == "My own note"


def test_a_second_start_writes_nothing(storage):
    sweep = finished_sweep(storage)
    mirror_once(sweep, storage)
    with closing(sqlite3.connect(storage.local / "mlflow.db")) as database:
        before = database.execute("PRAGMA data_version").fetchone()
        files = {name: info.mtime_ns for name, info in (storage / "mlflow-artifacts").files().items()}
        mirror_once(sweep, storage)
        assert database.execute("PRAGMA data_version").fetchone() == before
    assert files == {name: info.mtime_ns for name, info in (storage / "mlflow-artifacts").files().items()}


def test_an_interrupted_trial_is_killed_until_it_runs_again(storage, client):
    sweep = start_sweep(storage, trials=[make_trial(0, "running")])
    mirror = started(sweep, storage)
    eventually(lambda: statuses(client) == {0: "RUNNING"})
    change(sweep, state="interrupted")
    mirror.sweep_changed()
    eventually(lambda: statuses(client) == {0: "KILLED"})
    assert mirror.close(300) is None
    first = runs_of(client)[1][0]

    change(sweep, state="running")
    mirror = started(sweep, storage)
    for state, status in (("running", "RUNNING"), ("complete", "FINISHED")):
        trial = make_trial(0, state, started=first.info.start_time / 1000 + 1)
        sweep.write_trial(trial)
        mirror.trial_changed(trial)
        eventually(lambda status=status: statuses(client) == {0: status})
    assert mirror.close(300) is None
    again = runs_of(client)[1][0]
    assert (again.info.run_id, again.info.run_name) == (first.info.run_id, "trial-000")
    assert "widin.reason" not in again.data.tags


def mirror_processes():
    return [
        child
        for child in psutil.Process().children(True)
        if "orchestrator.tracking.process" in child.cmdline()
    ]


def test_a_large_search_is_mirrored_live_by_another_process(storage, client):
    sweep = start_sweep(storage)
    with mirror_for(MANY_TRIALS, sweep, default_uri(storage)) as mirror:
        mirror.start()
        mirror.trial_changed(make_trial(0, "running"))
        mirror.stages_changed([], ["Embedding"])
        eventually(lambda: statuses(client) == {0: "RUNNING"})
        (process,) = mirror_processes()
        process.terminate()
        process.suspend()
        for number in [*range(3)] * 500:  # More than a pipe holds.
            mirror.trial_changed(make_trial(number))
        process.resume()
        change(sweep, state="interrupted")
        mirror.sweep_changed()
        assert mirror.close(300) is None
    assert statuses(client) == dict.fromkeys(range(3), "FINISHED")
    parent = runs_of(client)[0]
    assert (parent.info.status, parent.data.tags["widin.running"]) == ("KILLED", "Embedding")
    assert not process.is_running()


def test_the_other_process_uploads_a_finished_sweeps_files(storage, client):
    with mirror_for(MANY_TRIALS, finished_sweep(storage), default_uri(storage)) as mirror:
        mirror.start()
        assert mirror.close(300, waits_for_uploads=True) is None
    assert "results.json" in [file.path for file in client.list_artifacts(runs_of(client)[0].info.run_id)]


def test_the_death_of_the_mirrors_process_is_reported_and_stops_nothing(storage):
    with mirror_for(MANY_TRIALS, start_sweep(storage), default_uri(storage)) as mirror:
        mirror_processes()[0].kill()
        mirror.start()
        mirror.trial_changed(make_trial(0))
        assert "has died" in mirror.close(300, waits_for_uploads=True)


def test_the_mirrors_process_ends_with_a_killed_driver(storage):
    program = """
import sys, time
from orchestrator.tracking.process import mirror_for
with mirror_for(1000, None, sys.argv[1]):
    print(flush=True)
    time.sleep(600)
"""
    command = [sys.executable, "-c", program, default_uri(storage)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as driver:
        driver.stdout.readline()
        (process,) = mirror_processes()
        driver.kill()
    eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("lease_is_left", [True, False])
def test_rebuilding_ends_the_runs_of_a_dead_driver_only(storage, client, lease_is_left):
    sweep = start_sweep(storage, trials=[make_trial(0, "running")])
    with leased(sweep / "lease.json"):
        rebuild(storage, default_uri(storage))
        claim = (sweep / "lease.json").read()
    assert statuses(client) == {0: "RUNNING"}
    if lease_is_left:
        (sweep / "lease.json").write(claim.replace(b'"born": ', b'"born": 99'))
    rebuild(storage, default_uri(storage))
    assert statuses(client) == {0: "KILLED"}
    assert runs_of(client)[0].info.status == "KILLED"


def test_the_runs_of_a_killed_sweep_end_when_another_takes_its_name(storage, client):
    sweep = start_sweep(storage, trials=[make_trial(0, "running")])
    mirror_once(sweep, storage)
    parent, children = runs_of(client)
    killed = [parent.info.run_id, children[0].info.run_id]
    assert [client.get_run(one).info.status for one in killed] == ["RUNNING"] * 2
    change(sweep, id="mended", replaces=[sweep.record().id])
    mirror_once(sweep, storage)
    assert [client.get_run(one).info.status for one in killed] == ["KILLED"] * 2


def test_an_extended_sweep_shows_its_new_results(storage, client):
    sweep = finished_sweep(storage)
    (sweep / "tables/1-old.csv").write("old")
    mirror_once(sweep, storage)
    sweep.write_trial(make_trial(4, objective=99.5))
    change(sweep, settings=sweep.record().settings | {"head.workers": 2})
    finish_sweep(sweep, methods={"best": ("best (widin)", 0.4, 3)})
    write_report(sweep)
    mirror_once(sweep, storage)

    parent, children = runs_of(client)
    results = Results.read(sweep / "results.json")
    assert sorted(children) == [0, 1, 2, 3, 4]
    assert parent.data.metrics["result/best/target"] == results.methods["best"].target < 50
    assert [step for step, _ in history(client, parent, "search/best_objective")] == [0, 1, 4]
    assert parent.data.tags["changed/head.workers"] == "2"
    assert "tables/1-old.csv" not in [
        file.path for file in client.list_artifacts(parent.info.run_id, "tables")
    ]


@pytest.mark.parametrize("changes", [{"params": {"head.lr": 0.5}}, {"started": 1.0, "objective": 3.0}])
def test_a_trial_whose_record_was_lost_shows_its_new_attempt(storage, client, changes):
    sweep = finished_sweep(storage)
    mirror_once(sweep, storage)
    trial = make_trial(1, **changes)
    sweep.write_trial(trial)
    mirror_once(sweep, storage)
    child = runs_of(client)[1][1]
    assert child.data.params["head.lr"] == str(trial.params["head.lr"])
    assert history(client, child, "objective") == [(0, trial.objective)]


def test_a_twin_that_lands_late_is_removed(storage, client):
    sweep = finished_sweep(storage)
    mirror = started(sweep, storage)
    eventually(lambda: statuses(client).get(3) == "FAILED")
    child = runs_of(client)[1][0]
    client.create_run(
        child.info.experiment_id, tags={"widin.sweep_id": sweep.record().id, "widin.trial": "0"}
    )
    assert mirror.close(300) is None
    assert runs_of(client)[1][0].info.run_id == child.info.run_id


def test_awkward_names_and_an_oracle(storage, client):
    trials = [make_trial(0, params={"a@b": "x" * 9000, "a'b": None}, curves={"a@/b": [(0, 1.0)]})]
    finished_sweep(storage, "it's 50%", trials, "oracle", targets=(*AWKWARD, "target", "../x"))
    finished_sweep(storage, "other")
    (storage / "sweeps/not a sweep/notes.txt").write("")
    assert rebuild(storage, default_uri(storage)) == 2
    parent, children = runs_of(client, "it's 50%")
    assert parent.info.run_name == "it's 50% (oracle)"
    assert "target domains guided" in children[0].data.tags["widin.selection"]
    assert len([key for key in parent.data.metrics if key.startswith("result/best/domain/")]) == 7
    assert len(children[0].data.params) == 2
    assert "<script>" not in parent.data.tags["mlflow.note.content"]


def test_a_damaged_database_is_a_reason_and_no_error(storage):
    (storage / "broken.db").write("This is no database." * 100)
    uri = default_uri(storage).replace("mlflow.db", "broken.db")
    mirror = Mirror(finished_sweep(storage), uri)
    mirror.start()
    mirror.trial_changed(make_trial(0))
    assert "not a database" in mirror.close(60)


REBUILD = """
import sys
from orchestrator.storage.place import Place
from orchestrator.tracking.connection import default_uri
from orchestrator.tracking.mirror import rebuild
from orchestrator.tracking.connection import configure_mlflow
configure_mlflow()
import mlflow.store.tracking.sqlalchemy_store
print("ready", flush=True)
storage = Place.parse(sys.argv[1])
rebuild(storage, default_uri(storage))
"""


def test_kills_leave_one_whole_run_for_each_trial(tmp_path):
    storage = Place.parse(tmp_path / "new runs 100%?")
    trials = [make_trial(number) for number in range(40)]
    sweep = finished_sweep(storage, trials=trials)
    database = storage.local / "mlflow.db"

    def run_count():
        if not database.exists():
            return 0
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            return connection.execute("SELECT count(*) FROM runs").fetchone()[0]

    moments = random.Random(0)
    # The first kill falls in the creation of the database.
    for runs, delay in [(0, 0.5), (1, 0), (8, moments.uniform(0, 0.05)), (20, moments.uniform(0, 0.05))]:
        command = [sys.executable, "-c", REBUILD, str(storage)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]) as process:
            try:
                process.stdout.readline()
                eventually(lambda runs=runs: run_count() >= runs)
                time.sleep(delay)
            finally:
                process.kill()

    mirror_once(sweep, storage)
    client = connect(default_uri(storage))
    assert statuses(client) == dict.fromkeys(range(40), "FINISHED")
    assert run_count() == 41
    for number, run in runs_of(client)[1].items():
        assert history(client, run, "head/loss") == trials[number].curves["head/loss"]


def test_a_moved_storage_keeps_its_artifacts_and_leaves_nothing_behind(storage, tmp_path):
    finished_sweep(storage)
    rebuild(storage, default_uri(storage))
    moved = Place.parse(storage.local.rename(tmp_path / "moved"))
    write_report(finished_sweep(moved, "later"))
    (moved / "sweeps/pacs/audit.json").write("{}")
    rebuild(moved, default_uri(moved))
    assert not storage.local.exists()
    client = connect(default_uri(moved))
    files = {one.path for one in client.list_artifacts(runs_of(client)[0].info.run_id)}
    assert {"results.json", "audit.json"} <= files


def test_every_run_has_a_whole_link_to_the_leaderboard(storage, client):
    failed = make_trial(
        1, state="failed", objective=None, error="s3://bucket/runs?secret_key=hunter2 is away"
    )
    mirror_once(finish_sweep(start_sweep(storage, trials=[make_trial(0), failed])), storage)
    parent, children = runs_of(client)
    notes = [run.data.tags["mlflow.note.content"] for run in (parent, children[0], children[1])]
    assert [note.count("&viewStateShareKey=trials)") for note in notes] == [1, 1, 1]
    assert "secret_key=*** is away" in notes[2]
