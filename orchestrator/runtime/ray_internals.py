"""Every use of Ray's private parts, each with its reason. No other file may import or change one.

tests/orchestrator/runtime/test_ray_internals.py says which of them a new Ray has changed.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from ray._common.utils import get_system_memory
from ray._private import auto_init_hook, node, ray_constants, services, utils, worker
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.exceptions import RayActorError, RayTaskError

from orchestrator.errors import reason
from orchestrator.runtime.overrides import attribute
from orchestrator.runtime.threads import after_waiters


def cpu_quota() -> int:
    """Ray knows a container's limits, but tells them only after it has started with them."""
    return int(utils.get_num_cpus(override_docker_cpu_warning=True))


def memory_quota() -> int:
    """In bytes. See `cpu_quota`."""
    return int(get_system_memory())


def head_address(address: str) -> str:
    """HOST:PORT, also for `auto`. ray.init finds it too, but then tries a dead one for minutes."""
    return str(services.canonicalize_bootstrap_address(address))


def reread_token() -> None:
    """Ray reads its authentication settings once, and each private Ray has a token of its own."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def no_implicit_start() -> Iterator[None]:
    """A thread that calls Ray after the end would start another, with none of our precautions.

    Ray reads its variable for this only as it is imported, which a caller may have done already.
    The caller's setting comes back once our last thread that could call Ray has ended.
    """
    forbidden = ExitStack()
    forbidden.enter_context(attribute(auto_init_hook, "enable_auto_connect", False))
    try:
        yield
    finally:
        after_waiters(forbidden.close)


def loopback_only() -> AbstractContextManager[None]:
    """Ray would swap 127.0.0.1 for the machine's outside address. Its variable is read only on import too."""
    return attribute(ray_constants, "ENABLE_RAY_CLUSTER", False)


def worker_output_to(note: Callable[[str, object, str], None]) -> AbstractContextManager[None]:
    """Gives `note` each line's actor, process and text. Ray can only print them or drop them.

    They hold the tracebacks of failed trials, and an embedded Ray's own files go when it ends.
    """

    def print_worker_logs(data: dict[str, Any], *_: object, **__: object) -> None:
        for line in data.get("lines", []):
            if data.get("pid") == "autoscaler" and ray_constants.LOG_PREFIX_EVENT_SUMMARY not in line:
                continue  # its whole status, every few seconds
            note(data.get("actor_name") or "process", data.get("pid"), line)

    return attribute(worker, "print_worker_logs", print_worker_logs)


@contextmanager
def lean_head(state_api: bool) -> Iterator[None]:
    """ray.init always starts an autoscaler and a dashboard, and waits seconds for the dashboard.

    One node has nothing to scale, and only Train needs the dashboard's `state_api`. That starts after the raylet,
    so that the two waits are one.
    """
    start_raylet: Callable[[node.Node], None] = node.Node.start_ray_processes
    start_dashboard = node.Node.start_api_server

    def start_both(head: node.Node) -> None:
        start_raylet(head)
        if state_api:
            start_dashboard(head, include_dashboard=True, raise_on_failure=True)

    with (
        attribute(node.Node, "start_monitor", lambda _: None),
        attribute(node.Node, "start_api_server", lambda *_, **__: None),
        attribute(node.Node, "start_ray_processes", start_both),
    ):
        yield


@contextmanager
def confined_head(worker_variables: Mapping[str, str], started: Callable[[int], None]) -> Iterator[None]:
    """Adjusts the processes that ray.init starts, and tells `started` each one's id.

    Where ray.init is interrupted, Ray keeps no record of them to end them by.
    """
    start = services.start_ray_process

    def start_confined(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            # Train needs the state API to free a stopped trial's workers. Of the other modules, one asks
            # cloud metadata addresses where it runs and one runs submitted commands.
            command = [*command, "--modules-to-load=StateHead"]
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            command = list(map(_confined_agent, command))
            # Without the address, Train's helpers pick any Ray that runs on the machine.
            address = next(part for part in command if part.startswith("--gcs-address=")).partition("=")[2]
            inherited = {**worker_variables, "RAY_ADDRESS": address}
            options["env_updates"] = (options.get("env_updates") or {}) | inherited
        info = start(command, process_type, **options)
        started(info.process.pid)
        return info

    with attribute(services, "start_ray_process", start_confined):
        yield


def _confined_agent(raylet_argument: str) -> str:
    option, _, command = raylet_argument.partition("=")
    if not option.endswith("_agent_command"):
        return raylet_argument
    if option == "--dashboard_agent_command":
        command += " --minimal"  # Its full form also opens ports, for jobs and metrics.
    if setpriv := shutil.which("setpriv"):
        # After kill -9, the agents would spend a minute trying to tell the dead GCS about it.
        command = f"{setpriv} --pdeathsig KILL {command}"
    return f"{option}={command}"


def lean_trainer(work: Callable[[], None], **options: Any) -> Any:
    """A DataParallelTrainer that starts sooner. Each of Train's helpers is a process, which takes a second to start."""
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator as autoscaling
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class WithoutDatasets(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [
                one for one in super()._create_default_callbacks() if not isinstance(one, DatasetsCallback)
            ]

    # The controller would start this one only once it is up itself, and then wait for it.
    autoscaling.get_or_create_autoscaling_coordinator()
    return WithoutDatasets(work, **options)


@contextmanager
def adjusted_tune() -> Iterator[None]:
    with (
        _any_death_handled(),
        _plain_actors(),
        _idle_actors_kept(),
        _trainable_remembered(),
        _no_statistics(),
    ):
        yield


@contextmanager
def _no_statistics() -> Iterator[None]:
    """Tune would import MLflow and wandb to name its callbacks, and ask each trial twice for its process's id."""
    from ray.air._internal import usage
    from ray.tune.experiment import Trial

    def set_ray_actor(trial: Trial, actor: Any) -> None:
        trial.temporary_state.ray_actor = actor

    with attribute(usage, "tag_callbacks", lambda _: False), attribute(Trial, "set_ray_actor", set_ray_actor):
        yield


@contextmanager
def _trainable_remembered() -> Iterator[None]:
    """For each trial, Tune would ask the head for the same function three times."""
    from ray.tune.experiment import trial

    with ExitStack() as remembered:
        for name in ("get_trainable_cls", "validate_trainable"):
            remembered.enter_context(attribute(trial, name, cache(getattr(trial, name))))
        yield


def _any_death_handled() -> AbstractContextManager[None]:
    """When Ray's memory monitor kills an actor, Tune does not know the error, and ends the whole search."""
    from ray.air.execution._internal.actor_manager import RayActorManager  # Only a search imports Tune.

    handle = RayActorManager._actor_task_failed

    def as_death(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        known = isinstance(exception, RayActorError | RayTaskError)
        handle(
            manager, tracked_actor_task, exception if known else RayActorError(error_msg=reason(exception))
        )

    return attribute(RayActorManager, "_actor_task_failed", as_death)


@contextmanager
def _plain_actors() -> Iterator[None]:
    """Tune would copy the driver's AWS keys into a runtime_env, which Ray logs and its dashboard shows."""
    from ray.tune.execution import class_cache

    with attribute(class_cache, "DEFAULT_ENV_VARS", {}), attribute(class_cache, "ENV_VARS_TO_PROPAGATE", ()):
        yield


@contextmanager
def _idle_actors_kept() -> Iterator[None]:
    """Whenever the searcher waits for results, Tune would end the idle actors, and later start new ones.

    Kept ones starve nothing: all trials ask for the same resources, and Tune forces them out at the end.
    """
    from ray.tune.utils.object_cache import _ObjectCache

    flush = _ObjectCache.flush_cached_objects

    def keep(cache: Any, key: object, actor: object) -> bool:
        cache._cached_objects[key].append(actor)
        cache._num_cached_objects += 1
        return True

    def flush_if_forced(cache: Any, force_all: bool = False) -> Iterator[Any]:
        return flush(cache, force_all) if force_all else iter(())

    with (
        attribute(_ObjectCache, "cache_object", keep),
        attribute(_ObjectCache, "flush_cached_objects", flush_if_forced),
    ):
        yield
