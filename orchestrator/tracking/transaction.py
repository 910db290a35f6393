"""Many writes to MLflow's SQLite file in one commit. It would commit six times a trial, and each waits for the disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from mlflow import MlflowClient
from mlflow.store.db.db_types import SQLITE
from mlflow.store.db.utils import _get_managed_session_maker
from mlflow.tracking._tracking_service.client import TrackingServiceClient
from sqlalchemy.orm import sessionmaker

# MLflow sets the first two in each session, but inside a transaction that is too late.
OPENING = ("PRAGMA foreign_keys = ON", "PRAGMA busy_timeout = 20000", "BEGIN IMMEDIATE")


@contextmanager
def one_commit(client: MlflowClient) -> Iterator[MlflowClient]:
    """Gives a client whose writes land together at the end, or not at all. Any other store gets them as they come."""
    if getattr(shared := client._tracking_client.store, "db_type", None) != SQLITE:
        yield client
        return
    with shared.engine.begin() as connection:
        for statement in OPENING:
            connection.exec_driver_sql(statement)
        # Every client of this process has the same store, so only copies are changed.
        joined, own = copy(client), copy(shared)
        sessions = sessionmaker(connection, join_transaction_mode="create_savepoint")
        own.ManagedSessionMaker = _get_managed_session_maker(sessions, SQLITE)

        class Joined(TrackingServiceClient):
            store = own

        joined._tracking_client = Joined(client.tracking_uri)  # type: ignore[no-untyped-call]
        yield joined
