"""One driver a sweep. The holder renews a small file; a claim that is dead is taken over."""

import hashlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
from pydantic import ValidationError

from orchestrator.errors import StorageError
from orchestrator.storage.heartbeat import every
from orchestrator.storage.place import Place
from orchestrator.storage.records import Stored
from widin.core.errors import InputError

HEARTBEAT_SECONDS = 3.0
EXPIRY_SECONDS = 30.0
SETTLE_SECONDS = 0.5
"""An object store has no exclusive write here, so a starter waits this long to see whose write stood."""
log = logging.getLogger(__name__)


class Claim(Stored):
    id: str
    host: str
    machine: str
    """Equal where process ids mean the same: one boot of one host, and one container."""
    pid: int
    born: float
    """The process's start, in seconds after boot. It tells a reused pid apart."""
    since: float
    renewed: float

    @classmethod
    def mine(cls) -> "Claim":
        now = time.time()
        return cls(
            id=uuid.uuid4().hex,
            host=socket.gethostname(),
            machine=_machine(),
            pid=os.getpid(),
            born=_born(psutil.Process()),
            since=now,
            renewed=now,
        )

    def renew(self, place: Place) -> None:
        self.renewed = time.time()
        self.write(place)

    def is_running(self) -> bool | None:
        """None where the process is on another machine."""
        if self.machine != _machine():
            return None
        try:
            process = psutil.Process(self.pid)
            return bool(process.status() != psutil.STATUS_ZOMBIE and abs(_born(process) - self.born) < 1.5)
        except (psutil.NoSuchProcess, ValueError):
            return False
        except psutil.AccessDenied:
            return None

    def __str__(self) -> str:
        since = datetime.fromtimestamp(self.since, UTC)
        return f"process {self.pid} on {self.host}, since {since:%Y-%m-%d %H:%M:%S} UTC"


class Lease:
    def __init__(self, place: Place, claim: Claim) -> None:
        self._place = place
        self._claim = claim
        self._loss: str | None = None

    def check(self) -> None:
        """Reads the storage. Raises StorageError if this driver may no longer write the sweep."""
        if self._loss is None:
            content = _content(self._place)
            if content is None:
                self._loss = "it was removed"
            elif (claim := _parse(content)) and claim.id != self._claim.id:
                self._loss = f"it is now held by {claim}"
        if self._loss:
            raise StorageError(f"This driver lost the lease {self._place}: {self._loss}.")

    def renew(self) -> None:
        self.check()
        self._claim.renew(self._place)


@contextmanager
def leased(place: Place) -> Iterator[Lease]:
    """Raises InputError if a live driver holds `place`. Waits out a silent one on another machine."""
    claim = Claim.mine()
    lease = Lease(place, claim)
    _seize(place, claim)
    try:
        with every(HEARTBEAT_SECONDS, lease.renew):
            yield lease
    finally:
        with suppress(StorageError):
            lease.check()
            place.remove()


def holder(place: Place) -> str | None:
    """Describes the driver that seems to hold `place` now. It does not wait."""
    claim = _parse(_content(place))
    if claim is None:
        return None
    running = claim.is_running()
    if running is None:
        running = time.time() - claim.renewed < EXPIRY_SECONDS
    return str(claim) if running else None


def _seize(place: Place, claim: Claim) -> None:
    while True:
        seen = _content(place)
        if seen is not None:
            _outlast(place, seen)
        claim.renewed = time.time()
        if not (_create(place, claim) if seen is None else _replace(place, seen, claim)):
            continue
        if place.local is not None:
            return
        time.sleep(SETTLE_SECONDS)
        if (standing := _parse(_content(place))) and standing.id == claim.id:
            return


def _create(place: Place, claim: Claim) -> bool:
    try:
        claim.write(place, replace=False)
    except FileExistsError:
        return False
    return True


def _replace(place: Place, dead: bytes, claim: Claim) -> bool:
    """Of all who saw the same dead claim, only the one that holds its turn may replace it.

    The turn is itself a lease, so a starter that dies holding it blocks nobody.
    """
    turn = place.parent / f".{place.name}.{hashlib.sha256(dead).hexdigest()[:12]}"
    _seize(turn, claim)
    try:
        if _content(place) != dead:
            return False
        claim.write(place)
        return True
    finally:
        turn.remove()


def _outlast(place: Place, seen: bytes) -> None:
    """Returns when the claim is dead or released. Raises InputError when it shows life."""
    claim = _parse(seen)
    if not seen:
        time.sleep(SETTLE_SECONDS)  # Where there are no hard links, a new claim is empty at first.
    if claim is None or (running := claim.is_running()) is False:
        return
    if running:
        raise _refusal(claim)
    # Clocks differ between machines, so even a claim that looks old gets time for two heartbeats.
    left = min(EXPIRY_SECONDS, max(2 * HEARTBEAT_SECONDS, claim.renewed + EXPIRY_SECONDS - time.time()))
    log.warning("The sweep was last run by %s. Waiting up to %.0f s to see if it is alive.", claim, left)
    deadline = time.monotonic() + left
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 6)
        if (content := _content(place)) != seen:
            if renewed := _parse(content):
                raise _refusal(renewed)
            return


def _refusal(claim: Claim) -> InputError:
    return InputError(
        f"Another driver is running this sweep: {claim}. Wait for it, stop it, or choose another name."
    )


def _content(place: Place) -> bytes | None:
    try:
        return place.read()
    except FileNotFoundError:
        return None


def _parse(content: bytes | None) -> Claim | None:
    try:
        return Claim.model_validate_json(content or b"")
    except ValidationError:
        return None


def _born(process: psutil.Process) -> float:
    return float(process.create_time() - psutil.boot_time())


def _machine() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()
