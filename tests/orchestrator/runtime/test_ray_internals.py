"""Each test shows what Ray does when left alone, and so fails when a new Ray changes it, or mends it."""

import ast
import inspect
import re
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
from ray._private import auto_init_hook, ray_constants, services, worker
from ray._raylet import AuthenticationTokenLoader
from ray.exceptions import OutOfMemoryError, RayActorError

from orchestrator.runtime import ray_internals
from orchestrator.runtime.overrides import environment
from orchestrator.runtime.threads import Waiter

ROOT = Path(__file__).parents[3]
PRIVATE = re.compile(r"ray(\.\w+)*\.(_[a-z_A-Z](?!\w*__$)\w*|execution|object_cache)\b")


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{one.name}" for one in node.names)
        elif isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def meddles_with_ray(source):
    if not re.search(r"\bray\b", source):
        return False
    return any(map(PRIVATE.match, names_in(source))) or bool(re.search(r"(attribute|setattr)\(ray\b", source))


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private import utils",
        "from ray.train.torch.config import _TorchBackend",
        "import ray.air._internal",
        "ray._private.worker.global_worker",
        "attribute(ray, 'get', other)",
    ],
)
def test_meddling_is_recognised(source):
    assert meddles_with_ray(source)


def test_one_file_holds_every_use_of_rays_private_parts():
    packages = ("orchestrator", "widin", "cluster", "benchmarks")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    assert [file.name for file in files if meddles_with_ray(file.read_text())] == ["ray_internals.py"]


def test_quotas_are_within_the_machine():
    assert 1 <= ray_internals.cpu_quota() <= psutil.cpu_count()
    assert 2**20 < ray_internals.memory_quota() <= psutil.virtual_memory().total


def test_a_heads_address_is_resolved_without_contacting_it():
    with ray_internals.loopback_only():
        assert ray_internals.head_address("localhost:1") == "127.0.0.1:1"


def test_a_new_token_is_used_only_once_it_is_reread():
    def sent():
        return str(AuthenticationTokenLoader.instance().get_token_for_http_header())

    try:
        with environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="first"):
            ray_internals.reread_token()
            assert "first" in sent()
            with environment(RAY_AUTH_TOKEN="second"):
                assert "first" in sent()
                ray_internals.reread_token()
                assert "second" in sent()
    finally:
        ray_internals.reread_token()


def test_ray_starts_itself_unless_forbidden(monkeypatch):
    starts = []
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda: starts.append("start"))
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    with ray_internals.no_implicit_start():
        auto_init_hook.auto_init_ray()
    assert starts == []
    auto_init_hook.auto_init_ray()
    assert starts == ["start"]


def test_a_thread_that_outlives_the_session_cannot_start_ray(monkeypatch):
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    with ray_internals.no_implicit_start():
        Waiter((may_end := threading.Event()).wait).start()
    assert not auto_init_hook.enable_auto_connect
    before = set(threading.enumerate())
    may_end.set()
    for thread in (thread for thread in before if "join_and_work" in thread.name):
        thread.join()
    assert auto_init_hook.enable_auto_connect


def test_ray_takes_an_outside_address_unless_kept_on_loopback(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "192.0.2.1")
    monkeypatch.setattr(worker, "_global_node", None)
    assert services.get_node_ip_address() == "192.0.2.1"
    with ray_internals.loopback_only():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_worker_output_is_printed_unless_diverted(capsys):
    def print_from_a_worker(line):
        batch = {"lines": [line], "pid": 7, "is_err": False, "actor_name": "Trial", "ip": "localhost"}
        with ray_internals.loopback_only():  # Ray looks up this machine's address for the prefix.
            worker.print_to_stdstream(batch, ignore_prefix=False)

    noted = []
    print_from_a_worker("printed")
    with ray_internals.worker_output_to(lambda *parts: noted.append(parts)):
        print_from_a_worker("diverted")
        worker.print_to_stdstream(
            {"lines": ["status"], "pid": "autoscaler", "is_err": False}, ignore_prefix=False
        )
    assert capsys.readouterr().out.endswith(" printed\n")
    assert noted == [("Trial", 7, "diverted")]


@pytest.mark.parametrize(
    ("file", "texts"),
    [
        (
            "_private/services.py",
            ["--dashboard_agent_command=", "--runtime_env_agent_command=", "--gcs-address="],
        ),
        ("dashboard/dashboard.py", ['"--modules-to-load"']),
        ("dashboard/agent.py", ['"--minimal"']),
        ("dashboard/modules/state/state_head.py", ["class StateHead("]),
    ],
)
def test_the_heads_processes_still_take_the_options_that_confine_them(file, texts):
    """test_embedded.py shows their effect."""
    source = (Path(ray.__file__).parent / file).read_text()
    assert [text for text in texts if text not in source] == []
    parameters = list(inspect.signature(services.start_ray_process).parameters)
    assert parameters[:2] == ["command", "process_type"]
    assert "env_updates" in parameters


def test_train_starts_a_manager_for_no_datasets_unless_lean(monkeypatch, tmp_path):
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator as autoscaling
    from ray.train import RunConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def callbacks(make):
        trainer = make(lambda: None, run_config=RunConfig(name="run", storage_path=str(tmp_path)))
        return {type(callback).__name__ for callback in trainer._create_default_callbacks()}

    started = []
    monkeypatch.setattr(autoscaling, "get_or_create_autoscaling_coordinator", lambda: started.append(True))
    with ray_internals.no_implicit_start():
        assert callbacks(DataParallelTrainer) - callbacks(ray_internals.lean_trainer) == {"DatasetsCallback"}
    assert started == [True]


def test_trains_controller_needs_no_torch():
    code = "import sys, orchestrator.runtime.rendezvous; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tune_ends_the_search_on_a_kill_for_memory_unless_adjusted():
    from ray.air.execution._internal.actor_manager import RayActorManager

    errors = []
    actor = SimpleNamespace(actor_id=0, _on_error=lambda _, error: errors.append(error))
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    with pytest.raises(RuntimeError, match="unexpected exception"):
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("no memory"))
    with ray_internals.adjusted_tune():
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("no memory"))
    assert [type(error) for error in errors] == [RayActorError]


def test_tune_copies_aws_keys_unless_adjusted(monkeypatch):
    from ray.tune.execution.class_cache import _ActorClassCache

    def runtime_env():
        return str(_ActorClassCache().get(type("Trainable", (), {}))._default_options)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden")
    assert "hidden" in runtime_env()
    with ray_internals.adjusted_tune():
        assert "hidden" not in runtime_env()


def test_tune_ends_idle_actors_unless_adjusted():
    from ray.tune.utils.object_cache import _ObjectCache

    assert [*map(_ObjectCache().cache_object, "kk", "ab")] == [True, False]
    with ray_internals.adjusted_tune():
        cache = _ObjectCache()
        assert [*map(cache.cache_object, "kkk", "abc")] == [True] * 3
        assert list(cache.flush_cached_objects()) == []
        assert cache.pop_cached_object("k") == "a"
        assert list(cache.flush_cached_objects(force_all=True)) == ["b", "c"]


def test_tune_looks_its_function_up_for_each_trial_and_we_once_a_search(monkeypatch):
    from ray.tune.experiment import trial

    asked = []
    monkeypatch.setattr(trial, "get_trainable_cls", asked.append)

    def ask_twice():
        for _ in range(2):
            trial.Trial.get_trainable_cls(SimpleNamespace(stub=False, trainable_name="work"))
        return len(asked)

    assert ask_twice() == 2
    for total in (3, 4):
        with ray_internals.adjusted_tune():
            assert ask_twice() == total


def test_tune_asks_each_trial_for_statistics_unless_adjusted():
    from ray.tune.experiment import Trial

    asked, trial = [], SimpleNamespace(temporary_state=SimpleNamespace())
    actor = SimpleNamespace(
        get_auto_filled_metrics=SimpleNamespace(remote=lambda **_: asked.append("metrics"))
    )
    with ray_internals.adjusted_tune():
        Trial.set_ray_actor(trial, actor)
    assert (asked, trial.temporary_state.ray_actor) == ([], actor)
    Trial.set_ray_actor(trial, actor)
    assert asked == ["metrics"]


def test_tune_imports_the_trackers_to_name_its_callbacks_unless_adjusted(monkeypatch):
    from ray.air._internal import usage

    monkeypatch.setitem(sys.modules, "ray.air.integrations.mlflow", None)
    with pytest.raises(ImportError, match="mlflow"):
        usage.tag_callbacks([object()])
    with ray_internals.adjusted_tune():
        assert not usage.tag_callbacks([object()])
