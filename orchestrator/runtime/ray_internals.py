"""Every use of Ray's private parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.execution import class_cache

from orchestrator.errors import reason
from orchestrator.runtime.overrides import attribute


@contextmanager
def adjusted_tune() -> Iterator[None]:
    with _any_death_handled(), _plain_actors():
        yield


@contextmanager
def _any_death_handled() -> Iterator[None]:
    """When Ray's memory monitor kills an actor, Tune does not know the error, and ends the whole search."""
    handle = RayActorManager._actor_task_failed

    def as_death(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        known = isinstance(exception, RayActorError | RayTaskError)
        handle(
            manager, tracked_actor_task, exception if known else RayActorError(error_msg=reason(exception))
        )

    with attribute(RayActorManager, "_actor_task_failed", as_death):
        yield


@contextmanager
def _plain_actors() -> Iterator[None]:
    """Tune would copy the driver's AWS keys into a runtime_env, which Ray logs and its dashboard shows."""
    with attribute(class_cache, "DEFAULT_ENV_VARS", {}), attribute(class_cache, "ENV_VARS_TO_PROPAGATE", ()):
        yield
